package executor

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
)

const (
	// deliveredJoinWindow is how long after its delivery the outcome of an External, Privileged or Irreversible call is
	// returned to an identical one.
	deliveredJoinWindow = 10 * time.Minute
	// undeliveredJoinWindow is how long after its end an undelivered Write is joined even if other writes have followed it.
	undeliveredJoinWindow = time.Minute
)

// joinRule states whether a call is a repeat of an identical earlier one, and so gets its outcome.
type joinRule int

const (
	joinNever joinRule = iota
	// joinIfLastWrite joins unless the workspace has since executed another write, which may have undone the first.
	joinIfLastWrite
	joinAlways
)

// selectJoinRule implements the table under "Repeats" in docs/kinds/toolinvocation.md.
func (s *submission) selectJoinRule(earlier *v1alpha1.ToolInvocation) joinRule {
	status, call := &earlier.Status, s.call.authorization.Canonical
	isOlderThan := func(timestamp *metav1.Time, age time.Duration) bool {
		return timestamp != nil && s.executor.options.Clock.Since(timestamp.Time) >= age
	}
	delivered := status.DeliveredAt != nil && !s.delivery.HasMissedResponse(status.DeliveredTo)
	switch {
	// Only an invocation that the gateway created has an origin. The name has only a prefix of the digest.
	case earlier.Spec.Origin == nil || earlier.Spec.Stamp == nil || earlier.Spec.Stamp.CallDigest != s.callDigest:
		return joinNever
	// The earlier call is pending or running.
	case !status.Phase.IsTerminal():
		return joinAlways
	// A dry run is safe to send again. An agent that knows that its call did not run is making a new one.
	case call.DryRun, delivered && !status.Ran:
		return joinNever
	// An idempotency key runs once.
	case call.IdempotencyKey != "" && status.Ran:
		return joinAlways
	// The response to a Write was lost some time ago. A call with a Review is excluded, because an agent that was told to
	// wait for an approver may do other work before it retries.
	case !delivered && call.Tool.Effect.IsReadOrWrite() && status.Review == nil && isOlderThan(status.FinishedAt, undeliveredJoinWindow):
		return joinIfLastWrite
	// The agent is retrying to get an outcome that it has not received.
	case !delivered:
		return joinAlways
	// The agent has the outcome, so a Write, or any call after the window, is intended to run again.
	case call.Tool.Effect.IsReadOrWrite() || isOlderThan(status.DeliveredAt, deliveredJoinWindow):
		return joinNever
	}
	return joinIfLastWrite
}

// hasLaterWrite reports whether earlier's workspace has since executed another call that may have changed something.
func (e *Executor) hasLaterWrite(ctx context.Context, earlier *v1alpha1.ToolInvocation) (bool, error) {
	return e.hasWriteSince(ctx, e.options.Watched.Invocations.ListByWorkspace(earlier.Spec.Stamp.WorkspaceUID), getClaimTime(earlier))
}

// hasWriteSince reports whether one of the cached invocations is a write that was claimed after since.
func (e *Executor) hasWriteSince(ctx context.Context, cached []*v1alpha1.ToolInvocation, since time.Time) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	isLaterWrite := func(other *v1alpha1.ToolInvocation) bool {
		status := &other.Status
		return (status.Ran || status.Phase == v1alpha1.PhaseRunning) && status.Execution != nil &&
			!status.DryRun && status.Effect != v1alpha1.EffectRead && getClaimTime(other).After(since)
	}
	for _, other := range cached {
		// The agent can have the result of a call before the watch shows that it was claimed.
		if other.Status.Phase == "" || other.Status.Phase == v1alpha1.PhasePendingApproval {
			key := client.ObjectKeyFromObject(other)
			other = &v1alpha1.ToolInvocation{}
			if err := e.options.Client.Get(ctx, key, other); client.IgnoreNotFound(err) != nil {
				return false, fmt.Errorf("failed to get ToolInvocation %s: %w", key, err)
			}
		}
		if isLaterWrite(other) {
			return true, nil
		}
	}
	return false, nil
}

// getClaimTime returns when invocation was claimed, or else created.
func getClaimTime(invocation *v1alpha1.ToolInvocation) time.Time {
	switch execution := invocation.Status.Execution; {
	case execution == nil:
		return invocation.CreationTimestamp.Time
	case execution.ClaimedAt == nil:
		return execution.StartedAt.Time
	default:
		return execution.ClaimedAt.Time
	}
}
