package affinity

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"sallyport.dev/sallyport/internal/protocol/forwarding"
)

// tunnelIdleTimeout is how long after the owner's last bytes a stopping replica treats a forwarded tunnel as idle.
const tunnelIdleTimeout = 20 * time.Second

// forwardTunnel relays a CONNECT request, and then the tunnel's bytes. If it returns an error, it has written no response.
func (r *Router) forwardTunnel(w http.ResponseWriter, request *http.Request, owner *member, tokens PodTokens) error {
	conn, err := r.dialPeer(request.Context(), owner.endpoint.address)
	if err != nil {
		return err
	}
	defer conn.Close()
	connect := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: request.RequestURI}, Host: request.Host, Header: http.Header{}}
	r.setPodTokens(connect.Header, tokens)
	if err := connect.Write(conn); err != nil {
		// No request inside the tunnel has been sent yet.
		return dialError{err}
	}
	forwarded := &tunnel{Conn: conn.(*tls.Conn)}
	r.tunnels.Store(forwarded, nil)
	defer r.tunnels.Delete(forwarded)
	sidecar, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return fmt.Errorf("failed to hijack the connection: %w", err)
	}
	defer sidecar.Close()
	forwarding.SpliceConnections(sidecar, buffered, forwarded)
	return nil
}

// tunnel is a forwarded tunnel's connection to the owner.
type tunnel struct {
	*tls.Conn
	// lastResponse is when the owner last sent bytes, in Unix nanoseconds, or zero if the agent has sent bytes since.
	lastResponse atomic.Int64
}

func (t *tunnel) Read(p []byte) (int, error) {
	n, err := t.Conn.Read(p)
	t.lastResponse.Store(time.Now().UnixNano())
	return n, err
}

func (t *tunnel) Write(p []byte) (int, error) {
	t.lastResponse.Store(0)
	return t.Conn.Write(p)
}

func (t *tunnel) isIdle() bool {
	last := t.lastResponse.Load()
	return last != 0 && time.Since(time.Unix(0, last)) > tunnelIdleTimeout
}

// DrainTunnels waits until each forwarded tunnel has closed or is idle, or until ctx ends. The tunnels are encrypted,
// so only their owners can close them between two requests; see IsTunnelStale.
func (r *Router) DrainTunnels(ctx context.Context) {
	_ = wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) {
		for key := range r.tunnels.Range {
			if !key.(*tunnel).isIdle() {
				return false, nil
			}
		}
		return true, nil
	})
}

// IsTunnelStale reports whether a tunnel of the workspace with key should close after its current request: because
// another replica now owns the workspace, or because forwarder, which relays the tunnel, is stopping.
func (r *Router) IsTunnelStale(key types.NamespacedName, forwarder string) bool {
	if owner := r.resolveOwner(key); owner != nil && !r.isSelf(owner) {
		return true
	}
	return forwarder != "" && !slices.ContainsFunc(*r.members.Load(), func(m *member) bool { return m.endpoint.name == forwarder && m.isHealthy() })
}
