package upstream

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// logFailedCall logs err, the error of call, unless the caller cancelled it. It logs only the text of err, since the
// errors that it wraps may quote the server, and with it the credential or the arguments.
func (c *Client) logFailedCall(ctx context.Context, server *v1alpha1.ToolServer, call Call, err error) {
	if errors.Is(context.Cause(ctx), context.Canceled) {
		return
	}
	c.logRateLimited("Failed to call a tool", client.ObjectKeyFromObject(server),
		"workspace", types.NamespacedName{Namespace: call.Namespace, Name: call.Workspace},
		"tool", call.Tool, "callID", call.CallID, "mayHaveExecuted", !errors.Is(err, ErrNotExecuted), "cause", err.Error())
}

// logRateLimited logs message about server, unless the same message was logged for that server recently.
func (c *Client) logRateLimited(message string, server types.NamespacedName, keysAndValues ...any) {
	if c.logLimiter.Allow(server.String()+" "+message, time.Now()) {
		c.options.Log.WithValues("toolServer", server).Info(message, keysAndValues...)
	}
}
