package executor

import (
	"context"
	"strings"
	"testing"
	"time"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/mcp"
)

func TestWaiterReceivesAResultThatIsTooLargeToStore(t *testing.T) {
	for name, becomesStale := range map[string]bool{"without a live read": false, "after a live read that did not end the wait": true} {
		runWithFixture(t, name, func(f *fixture) {
			f.respond = func(_ context.Context, isDryRun bool) (mcp.Result, error) {
				if isDryRun {
					return mcp.NewTextResult("1 row"), nil
				}
				return mcp.NewTextResult(strings.Repeat("x", maxStoredOutputBytes)), nil
			}
			approval := f.buildApproval(f.sendRequest("delete", deleteArguments).Invocation)
			// A waiter makes a live read if the cache is stale at a tick.
			firstTick := time.Now().Add(keepAliveInterval)
			f.executor.options.Enforcer.IsFresh = func() bool { return !becomesStale || !time.Now().Equal(firstTick) }
			time.AfterFunc(keepAliveInterval+time.Second, func() { _ = f.cluster.Create(f.ctx, approval) })
			outcome := f.sendRequest("delete", deleteArguments)
			if f.expectOutcome(outcome, v1alpha1.ReasonCompleted, false); outcome.Result == nil {
				f.t.Errorf("the outcome has no result: %s", outcome.Message)
			}
		})
	}
}
