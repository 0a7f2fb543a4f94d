package gateway

import (
	"context"
	"net"
	"net/http"
	"time"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/identity"
	"sallyport.dev/sallyport/internal/gateway/quota"
	"sallyport.dev/sallyport/internal/protocol"
)

// transferTimeout is how long a sandbox has to send a request's body, and to read each part of an MCP response.
const transferTimeout = 30 * time.Second

// LimitListener returns listener with the quotas on connections and traffic. Add TLS to the result, and pass that to Run.
func (g *Gateway) LimitListener(listener net.Listener) net.Listener {
	return g.quotas.NewListener(listener)
}

// throttleRequest delays a request if its workspace is over its fair rate. It returns an error if the workspace is over
// its quota of the audit log, or if ctx ends.
func (g *Gateway) throttleRequest(ctx context.Context, caller identity.Caller, lease *quota.Lease) error {
	if err := lease.ThrottleRequest(ctx); err != nil {
		return err
	}
	if err := g.options.Audit.CheckWorkspaceQuota(caller.Workspace.Namespace, caller.Workspace.Name); err != nil {
		return lease.RecordDenial(quota.AuditLogLabel, err)
	}
	return nil
}

// writeTooManyRequests responds with status 429, the reason LIMIT_EXCEEDED and cause.
func writeTooManyRequests(w http.ResponseWriter, r *http.Request, cause error) {
	setBodyDeadline(w, r)
	w.Header().Set(protocol.ReasonHeader, string(v1alpha1.ReasonLimitExceeded))
	w.Header().Set("Retry-After", "1")
	http.Error(w, string(v1alpha1.ReasonLimitExceeded)+": "+cause.Error(), http.StatusTooManyRequests)
}

// setBodyDeadline sets a read deadline for the body of r, which net/http reads even if the handler does not. net/http
// clears the deadline at the end of the body.
func setBodyDeadline(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(transferTimeout))
	}
}

// deadlineWriter disconnects a client that does not read its response. It sets the deadline at a write, and not at the
// start of the request, because a call may take an hour.
type deadlineWriter struct {
	http.ResponseWriter
	bytesWritten  int
	deadlineSetAt time.Time
}

func (w *deadlineWriter) Write(p []byte) (int, error) {
	// A response has several writes, which can share a deadline.
	if now := time.Now(); now.Sub(w.deadlineSetAt) > time.Second {
		w.deadlineSetAt = now
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(now.Add(transferTimeout))
	}
	w.bytesWritten += len(p)
	return w.ResponseWriter.Write(p)
}

func (w *deadlineWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
