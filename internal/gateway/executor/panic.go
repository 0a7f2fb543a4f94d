package executor

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/internal/authz/decision"
)

var panicCount = promauto.With(metrics.Registry).NewCounter(prometheus.CounterOpts{
	Name: "sallyport_executor_panics_total", Help: "Panics that the executor recovered from.",
})

var errPanicked = errors.New("the executor panicked")

// reportPanic logs and counts the value that recover returned.
func reportPanic(ctx context.Context, recovered any, keysAndValues ...any) {
	panicCount.Inc()
	log.FromContext(ctx).Error(fmt.Errorf("%w: %v", errPanicked, recovered), "Recovered from a panic", append(keysAndValues, "stack", string(debug.Stack()))...)
}

// newPanicDenial has the reason POLICY_UNAVAILABLE, which covers every failure of the gateway itself in which the call was
// not sent and may be retried.
func newPanicDenial() decision.Result {
	return decision.NewDenial(v1alpha1.ReasonPolicyUnavailable, "the gateway had an internal error, which is in its log; nothing changed, so try again")
}

// finishAfterPanic ends a call whose last reconciliation panicked, and which no other replica has claimed. The
// reconciliation is not repeated, since it may have sent the call and would probably panic again.
func (r *reconciliation) finishAfterPanic(ctx context.Context) error {
	r.claimed = r.invocation.Status.Phase == v1alpha1.PhaseRunning
	if !r.retry.sent {
		return r.denyInvocation(ctx, newPanicDenial())
	}
	outcome := newUnknownOutcome("the gateway had an internal error after it sent the call")
	r.queueRecord(withOutcome(r.call.records.newRecord(audit.Execution), outcome))
	return r.finishInvocation(ctx, outcome)
}
