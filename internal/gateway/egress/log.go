package egress

import (
	"time"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

// logRateLimited logs message about x, unless it was logged recently for the same workspace and reason, which may be
// empty. The audit log has each request that passed the workspace's throttle, under the same callID.
//
// A line must not contain the path, the query, or the text of an upstream error or of a denial: each may quote a secret
// from the request.
func (x *exchange) logRateLimited(message string, reason v1alpha1.Reason, keysAndValues ...any) {
	if !x.proxy.logLimiter.Allow(x.caller.Workspace.String()+" "+message+" "+string(reason), time.Now()) {
		return
	}
	log := x.proxy.options.Log.WithValues("workspace", x.caller.Workspace, "callID", x.callID,
		"method", strictjson.TruncateText(x.request.Method, 16), "host", strictjson.TruncateText(x.request.To.Host, 256), "port", x.request.To.Port)
	if reason != "" {
		log = log.WithValues("reason", reason)
	}
	if rule := x.result.Egress.Rule; rule != nil {
		log = log.WithValues("rule", rule.Name)
	}
	log.Info(message, keysAndValues...)
}
