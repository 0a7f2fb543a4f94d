package executor

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"sallyport.dev/sallyport/internal/authz/store"
)

// The log lines of this file have a call's reason code and never its message, which can quote arguments. The audit log
// has the message under the same call ID.

// logFailedCall logs a call that was denied or failed without an invocation. An agent can repeat such a call at a high
// rate, so the lines are rate-limited for each workspace and reason.
func (e *Executor) logFailedCall(ctx context.Context, call *callState, outcome Outcome) {
	workspace := call.input.State.WorkspaceKey
	if e.logLimiter.Allow(workspace.String()+" "+string(outcome.Reason), e.options.Clock.Now()) {
		log.FromContext(ctx).Info("Tool call did not succeed", "workspace", workspace, "toolServer", call.input.Call.Server,
			"callID", outcome.CallID, "phase", outcome.Phase, "reason", outcome.Reason)
	}
}

// logPhaseChange logs the invocation's phase if it differs from the one that was last stored.
func (r *reconciliation) logPhaseChange(ctx context.Context) {
	status := &r.invocation.Status
	if status.Phase == r.storedPhase {
		return
	}
	workspace, _ := store.BuildCall(r.invocation)
	log.FromContext(ctx).Info("ToolInvocation changed phase", "invocation", r.key, "workspace", workspace,
		"callID", r.invocation.CallID(), "previousPhase", r.storedPhase, "phase", status.Phase, "reason", status.Reason)
	r.storedPhase = status.Phase
}
