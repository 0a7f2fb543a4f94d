package executor

import (
	"context"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
)

const (
	// claimOverhead is the part of a claim's duration that is for requests to the API server, and not for the tool.
	claimOverhead = 2 * apiTimeout
	// maxReleaseJitter bounds the random delay after a claim is released.
	maxReleaseJitter = 200 * time.Millisecond
)

// claimInvocation sets the phase to Running, with this replica's name and a deadline. It fails with a conflict if
// another replica has updated the invocation. If rerunsDryRun is true, the deadline allows for two calls of the tool.
func (r *reconciliation) claimInvocation(ctx context.Context, rerunsDryRun bool) error {
	toolTimeout, replica := r.call.authorization.Canonical.Tool.CallTimeout(), r.executor.options.Replica
	if rerunsDryRun {
		toolTimeout *= 2
	}
	claimedAt := metav1.NewMicroTime(r.executor.options.Clock.Now().Truncate(time.Microsecond))
	r.retry.claimTimes = append(r.retry.claimTimes, claimedAt)
	startedAt := metav1.NewTime(claimedAt.Time).Rfc3339Copy()
	deadline := metav1.NewTime(startedAt.Add(toolTimeout + claimOverhead))
	r.invocation.Status.Execution = &v1alpha1.Execution{Replica: replica, StartedAt: startedAt, ClaimedAt: &claimedAt, Deadline: deadline}
	r.copyDecisionToStatus()
	r.setPhase(v1alpha1.PhaseRunning, v1alpha1.ReasonAllowed, "the call is running on "+replica)
	err := r.updateStatus(ctx)
	r.claimed = err == nil
	return err
}

// releaseClaim restores the status unclaimed of an invocation that was claimed but not sent. It returns cause, or the
// error of the update, so that the reconciliation is retried.
func (r *reconciliation) releaseClaim(ctx context.Context, unclaimed *v1alpha1.ToolInvocationStatus, cause error) error {
	err := r.updateClaimedStatus(ctx, *unclaimed)
	// If two invocations with one idempotency key both released their claims, they must not retry simultaneously.
	r.executor.options.Clock.Sleep(rand.N(maxReleaseJitter))
	if err != nil {
		return err
	}
	return cause
}

// markOutcomeUnknown finishes a Running invocation once its deadline has passed. The replica that claimed it may have
// sent the call.
func (r *reconciliation) markOutcomeUnknown(ctx context.Context) (requeueAfter time.Duration, err error) {
	execution := r.invocation.Status.Execution
	if remaining := r.executor.timeUntil(execution.Deadline); remaining > 0 {
		return remaining, nil
	}
	outcome := newUnknownOutcome("replica " + execution.Replica + " claimed the call and stored no outcome before its deadline")
	r.queueRecord(withOutcome(r.call.records.newRecord(audit.Execution), outcome))
	return 0, r.finishInvocation(ctx, outcome)
}

// withClaimDeadline returns a context that is cancelled at the deadline of the claim. A result that must wait for
// memory first extends the claim by maxResultWait, so that the wait does not count towards that deadline.
func (r *reconciliation) withClaimDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	timeout := r.executor.timeUntil(r.invocation.Status.Execution.Deadline)
	if timeout <= 0 {
		cancel(context.DeadlineExceeded)
	}
	timer := time.AfterFunc(timeout, func() { cancel(context.DeadlineExceeded) })
	r.call.beforeResultWait = func() {
		if err := r.extendClaim(ctx); err != nil {
			log.FromContext(ctx).Error(err, "Failed to extend the claim of a call whose result is waiting for memory", "invocation", r.key)
			return
		}
		timer.Reset(r.executor.timeUntil(r.invocation.Status.Execution.Deadline))
	}
	return ctx, func() { timer.Stop(); cancel(nil) }
}

// extendClaim stores a deadline that is later by maxResultWait.
func (r *reconciliation) extendClaim(ctx context.Context) error {
	execution := r.invocation.Status.Execution
	execution.Deadline = metav1.NewTime(execution.Deadline.Add(maxResultWait))
	err := r.updateStatus(ctx)
	if apierrors.IsConflict(err) {
		if err = r.refreshMetadata(ctx); err == nil {
			err = r.updateStatus(ctx)
		}
	}
	return err
}
