package executor

import (
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/gateway/quota"
)

func TestOnlyAResultThatWaitsForMemoryExtendsItsClaim(t *testing.T) {
	const resultBytes = 16 << 20
	for name, test := range map[string]struct {
		memoryWait, expectedLifetime time.Duration
		storedReplica                string
		expectDenial                 bool
	}{
		"no wait":                    {0, claimOverhead, "self", false},
		"wait beyond the deadline":   {maxResultWait - time.Second, claimOverhead + maxResultWait, "self", false},
		"wait beyond maxResultWait":  {maxResultWait + time.Second, claimOverhead + maxResultWait, "self", true},
		"claimed by another replica": {maxResultWait - time.Second, claimOverhead, "other", true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start, quotas := time.Now(), quota.New(quota.Options{Clock: clock.RealClock{}})
				stored := &v1alpha1.ToolInvocation{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "write", ResourceVersion: "2"}}
				stored.Status.Phase = v1alpha1.PhaseRunning
				stored.Status.Execution = &v1alpha1.Execution{Replica: test.storedReplica, Deadline: metav1.NewTime(start.Add(claimOverhead))}
				executor := &Executor{options: Options{Replica: "self", Clock: clock.RealClock{}, Client: newFakeClient(t, stored)}}
				s := &reconciliation{invocation: stored.DeepCopy(), storedPhase: v1alpha1.PhaseRunning, executor: executor, key: client.ObjectKeyFromObject(stored)}
				s.invocation.ResourceVersion, s.call.lease = "1", quotas.NewLease(quota.Workspace{UID: "workspace"})
				if test.memoryWait > 0 {
					other := quotas.NewLease(quota.Workspace{UID: "workspace"})
					other.ForceCharge(quota.ResultMemory, 1<<30)
					time.AfterFunc(test.memoryWait, other.Release)
				}

				ctx, cancel := s.withClaimDeadline(t.Context())
				defer cancel()
				if err := s.call.newResultBudget().Resize(ctx, resultBytes, resultBytes); (err != nil) != test.expectDenial {
					t.Errorf("Resize returned %v; expected an error: %t", err, test.expectDenial)
				}
				<-ctx.Done()
				if err := executor.options.Client.Get(t.Context(), s.key, stored); err != nil {
					t.Fatal(err)
				}
				if lifetime, storedLifetime := time.Since(start), stored.Status.Execution.Deadline.Sub(start); lifetime != test.expectedLifetime || storedLifetime != lifetime {
					t.Errorf("the context lasted %s and the stored claim %s, expected %s", lifetime, storedLifetime, test.expectedLifetime)
				}
			})
		})
	}
}
