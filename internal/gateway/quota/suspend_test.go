package quota

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestRunSuspendedReacquiresTheHeavyUserSemaphore(t *testing.T) {
	for name, test := range map[string]struct {
		usedBurst               float64
		slotHeld, expectedDelay time.Duration
		expectDenial            bool
	}{
		"within its share": {usedBurst: 0, slotHeld: time.Second},
		"over its share":   {usedBurst: 1, slotHeld: time.Second, expectedDelay: time.Second},
		"timeout":          {usedBurst: 1, slotHeld: 2 * maxDelay, expectedDelay: maxDelay, expectDenial: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q, start := newTestQuotas(), time.Now()
				lease := newTestLease(q, "resuming")
				lease.consumeUnits(q.evaluation, test.usedBurst*evaluationRates.burst)
				evaluation, err := lease.StartEvaluation(t.Context(), nil)
				if err != nil {
					t.Fatal(err)
				}
				err = evaluation.RunSuspended(t.Context(), func() error {
					q.heavyUserSemaphore <- struct{}{}
					time.AfterFunc(test.slotHeld, q.heavyUserSemaphore.release)
					return nil
				})
				if delay := time.Since(start); delay != test.expectedDelay || (err != nil) != test.expectDenial {
					t.Errorf("resumed after %s (%v), expected %s", delay, err, test.expectedDelay)
				}
				evaluation.Finish()
				time.Sleep(2 * test.slotHeld)
				if len(q.slots.byTenant) > 0 || len(q.heavyUserSemaphore) > 0 {
					t.Error("a slot is still held")
				}
			})
		})
	}
}
