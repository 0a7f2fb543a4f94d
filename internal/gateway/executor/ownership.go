package executor

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// nonOwnerDelay is how long a replica leaves an invocation to the preferred replica before it reconciles it again.
const nonOwnerDelay = 2 * time.Second

// selectReplicas returns the replica that should reconcile invocation first, and the owner of its workspace. Either
// is "" if there is none. The choice of replica determines which MCP session and rate limiter a call uses, never whether it
// is safe: compare-and-swap on the status lets one replica at most send it.
func (e *Executor) selectReplicas(invocation *v1alpha1.ToolInvocation) (preferred, owner string) {
	if e.options.ResolveOwner != nil && !invocation.Status.Phase.IsTerminal() {
		owner = e.options.ResolveOwner(types.NamespacedName{Namespace: invocation.Namespace, Name: invocation.Spec.WorkspaceRef.Name})
	}
	// Only an invocation that the gateway created has an origin. While it is new, the replica that created it is
	// preferred, since that was the owner at the time and has the agent's request.
	if origin := invocation.Spec.Origin; origin != nil && (owner == "" || invocation.Status.Phase == "") {
		return origin.Replica, owner
	}
	// With no owner, the StatefulSet's first replica goes first.
	if owner == "" && strings.HasSuffix(e.options.Replica, "-0") {
		return e.options.Replica, owner
	}
	return owner, owner
}

// computeNonOwnerDelay returns how long this replica waits after a watch event before it reconciles invocation.
func (e *Executor) computeNonOwnerDelay(invocation *v1alpha1.ToolInvocation) time.Duration {
	if preferred, _ := e.selectReplicas(invocation); preferred == e.options.Replica {
		return 0
	}
	return nonOwnerDelay
}

// isOwnedElsewhere reports whether invocation has yet to run, and another replica is responsible for it.
func (e *Executor) isOwnedElsewhere(invocation *v1alpha1.ToolInvocation) bool {
	preferred, owner := e.selectReplicas(invocation)
	return invocation.Status.Phase != v1alpha1.PhaseRunning && owner != "" && owner != e.options.Replica && preferred != e.options.Replica
}
