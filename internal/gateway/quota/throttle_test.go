package quota

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// measureRequestDelay returns how long count sequential requests of a workspace are delayed.
func measureRequestDelay(t *testing.T, q *Quotas, name string, count int) time.Duration {
	start := time.Now()
	for range count {
		if err := newTestLease(q, name).ThrottleRequest(t.Context()); err != nil {
			t.Error(err)
		}
	}
	return time.Since(start)
}

func TestFloodIsThrottledOnlyUnderContention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQuotas()
		if delay := measureRequestDelay(t, q, "flood", 10_000); delay > 0 {
			t.Errorf("without contention, delayed by %s", delay)
		}
		if delay := measureRequestDelay(t, q, "neighbor", int(peakRates.burst)); delay > 0 {
			t.Errorf("the neighbor was delayed by %s", delay)
		}
		if delay := measureRequestDelay(t, q, "flood", 500); delay != time.Second {
			t.Errorf("500 requests took %s, expected 1s", delay)
		}
		time.Sleep(contentionWindow)
		if delay := measureRequestDelay(t, q, "flood", 10_000); delay > 0 {
			t.Errorf("after the contention, delayed by %s", delay)
		}
	})
}

func TestBurstIsSpreadAtThePeakRateUnderContention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQuotas()
		measureRequestDelay(t, q, "neighbor", 1)
		if delay := measureRequestDelay(t, q, "busy", int(peakRates.burst)+500); delay != 500*time.Millisecond {
			t.Errorf("500 requests beyond the peak burst took %s, expected 500ms", delay)
		}
	})
}

func TestFloodsShareOneTotalRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const floodCount, duration = 20, 10 * time.Second
		q, end := newTestQuotas(), time.Now().Add(duration)
		var total atomic.Int64
		var floods sync.WaitGroup
		for index := range floodCount {
			// Without its burst, a flood gets only the sustained rate.
			newTestLease(q, fmt.Sprint("flood-", index)).ChargeCPUForBytes(int(requestRates.burst) * bytesPerUnit)
			floods.Go(func() {
				for ; time.Now().Before(end); total.Add(1) {
					measureRequestDelay(t, q, fmt.Sprint("flood-", index), 1)
				}
			})
		}
		for ; time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
			if delay := measureRequestDelay(t, q, "quiet", 1); delay > 0 {
				t.Errorf("the quiet workspace was delayed by %s", delay)
			}
		}
		floods.Wait()
		rate := float64(total.Load()) / duration.Seconds()
		if expected := q.requests.totalRate; rate < 0.8*expected || rate > 1.2*expected {
			t.Errorf("the floods got %.0f requests a second, expected about %.0f", rate, expected)
		}
	})
}

func TestOneRequestIsDelayedByAtMostMaxDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQuotas()
		lease := newTestLease(q, "flood")
		fillBucket := func() {
			measureRequestDelay(t, q, "neighbor", 1)
			lease.ChargeCPUForBytes(1 << 30)
		}
		fillBucket()
		err := lease.ThrottleRequest(t.Context())
		fillBucket()
		if err = errors.Join(err, lease.ThrottleInvocation(t.Context())); err != nil || time.Since(lease.CreatedAt()) != maxDelay {
			t.Errorf("delayed by %s (%v), expected %s", time.Since(lease.CreatedAt()), err, maxDelay)
		}
	})
}

func TestInvocationIsChargedBeforeItIsCreated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestQuotas()
		measureRequestDelay(t, q, "busy", 1000)
		measureRequestDelay(t, q, "neighbor", 1)
		lease := newTestLease(q, "busy")
		if err := lease.ThrottleInvocation(t.Context()); err != nil || time.Since(lease.CreatedAt()) != time.Second/5 {
			t.Errorf("delayed by %s (%v), expected 200ms", time.Since(lease.CreatedAt()), err)
		}
	})
}

// infiniteConn reads and writes any number of bytes at once.
type infiniteConn struct{ net.Conn }

func (infiniteConn) Read(p []byte) (int, error)  { return len(p), nil }
func (infiniteConn) Write(p []byte) (int, error) { return len(p), nil }

func TestTrafficIsThrottledOnlyUnderContentionAndSeparatelyFromRequests(t *testing.T) {
	for name, transfer := range map[string]func(io.ReadWriter, []byte) (int, error){"read": io.ReadWriter.Read, "write": io.ReadWriter.Write} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := newTestQuotas()
				c := &conn{Conn: infiniteConn{}, addressLease: q.NewLease(Workspace{}), lease: newTestLease(q, "busy")}
				buffer := make([]byte, trafficUnitBytes/4)
				timeTransfer := func(units int) time.Duration {
					start := time.Now()
					for range 4 * units {
						_, _ = transfer(c, buffer)
					}
					return time.Since(start)
				}
				if delay := timeTransfer(10_000); delay > 0 {
					t.Errorf("without contention, delayed by %s", delay)
				}
				measureRequestDelay(t, q, "neighbor", 1)
				c.lease.ChargeCPUForBytes(1 << 30)
				if delay := timeTransfer(500); delay != time.Second {
					t.Errorf("500 units took %s, expected 1s", delay)
				}
			})
		})
	}
}

func TestRateLimiterRefillsAndRefunds(t *testing.T) {
	var limiter RateLimiter[string]
	now, rate := time.Now(), PerMinute(2)
	expectAllowed := func(step string, expected bool) {
		t.Helper()
		if exhausted, allowed := limiter.IsExhausted("key", rate, now), limiter.Allow("key", rate, now); allowed != expected || exhausted == expected {
			t.Errorf("%s: allowed is %t and exhausted is %t", step, allowed, exhausted)
		}
	}
	expectAllowed("first token", true)
	expectAllowed("second token", true)
	expectAllowed("empty bucket", false)
	limiter.RefundToken("key", rate)
	expectAllowed("refunded token", true)
	now = now.Add(30 * time.Second)
	expectAllowed("refilled token", true)
	expectAllowed("empty again", false)
	if !limiter.Allow("other", rate, now) || limiter.Allow("zero", PerMinute(0), now) {
		t.Error("another key was denied, or a rate of zero was allowed")
	}
}
