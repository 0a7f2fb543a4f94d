package quota

import (
	"context"
	"fmt"
	"time"
)

// RunSuspended calls wait, which blocks on another server or on memory, while other evaluations run. Unlike Suspend, it
// then queues for heavyUserSemaphore if the workspace has used more than half of its burst, so costly work may follow. It
// returns the error of wait, or a denial if that is not acquired. In both cases the caller must still call Finish.
func (e *Evaluation) RunSuspended(ctx context.Context, wait func() error) error {
	// As in waitForSlots, heavyUserSemaphore is acquired before the workspace's own slot.
	defer e.Suspend()()
	if err := wait(); err != nil {
		return err
	}
	q := e.lease.quotas
	if level, _ := e.lease.consumeUnits(q.evaluation, 0); level > q.evaluation.rates.burst/2 {
		if e.holdsHeavyUserSemaphore = q.heavyUserSemaphore.acquire(ctx, time.Now().Add(maxDelay)); !e.holdsHeavyUserSemaphore {
			return e.lease.RecordDenial(cpuLabel, fmt.Errorf(
				"the workspace has used its fair share of the gateway's CPU (timeout %s); send fewer or simpler requests", maxDelay))
		}
	}
	return nil
}
