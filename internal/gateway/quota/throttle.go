package quota

import (
	"context"
	"maps"
	"sync"
	"time"
)

const (
	// contentionWindow is how long after another workspace's last request a workspace is still throttled.
	contentionWindow = 30 * time.Second
	// maxDelay bounds the total time for which one request is throttled.
	maxDelay = 30 * time.Second
	// rateUpdateInterval is how often a throttle recomputes the fair rate.
	rateUpdateInterval = 100 * time.Millisecond
)

// throttleRates has the rates of a throttle in units per second, and its burst in units.
type throttleRates struct{ perTenant, perCPU, burst float64 }

var (
	// A unit of requestRates is one small request.
	requestRates         = throttleRates{perTenant: 500, perCPU: 500, burst: 1000}
	unauthenticatedRates = throttleRates{perTenant: 500, perCPU: 250, burst: 1000}
	// A unit of peakRates is one request of any size. It spreads the burst of requestRates over time, which would
	// otherwise occupy every CPU until it is exhausted.
	peakRates = throttleRates{perTenant: 1000, perCPU: 1000, burst: 50}
	// A unit of trafficRates is trafficUnitBytes.
	trafficRates = throttleRates{perTenant: 500, perCPU: 250, burst: 1000}
	// A unit of evaluationRates is a millisecond of CPU time.
	evaluationRates = throttleRates{perTenant: 125, perCPU: 62.5, burst: 250}
)

// throttle is a leaky bucket for each tenant. The buckets that are not empty drain at equal rates, whose sum is bounded,
// as in fair queueing. A tenant is delayed only while its own bucket holds more than the burst.
type throttle struct {
	rates     throttleRates
	totalRate float64

	mu sync.Mutex
	// virtualTime is the number of units that a bucket which was never empty would have drained.
	virtualTime float64
	// emptyAt is the virtual time at which each tenant's bucket will be empty.
	emptyAt                  map[string]float64
	fairRate                 float64
	advancedAt, recomputedAt time.Time
}

func newThrottle(rates throttleRates, cpuCount float64) *throttle {
	return &throttle{rates: rates, totalRate: max(rates.perTenant, rates.perCPU*cpuCount), emptyAt: map[string]float64{}}
}

// consumeUnits adds units to tenant's bucket. It returns the bucket's level, and the delay after which that will be within
// the burst. Unless contended, the level stops at the burst: the tenant has no delay, and gets one as soon as
// contention starts.
func (t *throttle) consumeUnits(tenant string, units float64, contended bool, now time.Time) (level float64, delay time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advanceTime(now)
	maxLevel := t.rates.burst
	if contended {
		maxLevel += maxDelay.Seconds() * t.rates.perTenant
	}
	level = min(max(t.emptyAt[tenant]-t.virtualTime, 0)+units, maxLevel)
	t.emptyAt[tenant] = t.virtualTime + level
	return level, time.Duration(max(level-t.rates.burst, 0) / t.fairRate * float64(time.Second)).Round(time.Microsecond)
}

func (t *throttle) advanceTime(now time.Time) {
	if now.After(t.advancedAt) {
		t.virtualTime, t.advancedAt = t.virtualTime+t.fairRate*now.Sub(t.advancedAt).Seconds(), now
	}
	if now.Sub(t.recomputedAt) >= rateUpdateInterval {
		maps.DeleteFunc(t.emptyAt, func(_ string, emptyAt float64) bool { return emptyAt <= t.virtualTime })
		t.fairRate, t.recomputedAt = min(t.rates.perTenant, t.totalRate/float64(max(len(t.emptyAt), 1))), now
	}
}

// activity records the last two workspaces that sent a request.
type activity struct {
	mu               sync.Mutex
	latest, previous lastRequest
}

type lastRequest struct {
	tenant string
	time   time.Time
}

func (a *activity) recordRequest(tenant string, now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.latest.tenant != tenant {
		a.previous = a.latest
	}
	a.latest = lastRequest{tenant, now}
}

// isContended reports whether a workspace other than tenant sent a request within contentionWindow.
func (a *activity) isContended(tenant string, now time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	other := a.latest
	if other.tenant == tenant {
		other = a.previous
	}
	return now.Sub(other.time) < contentionWindow
}

// consumeUnits charges units to the lease's tenant in t. An unauthenticated client is throttled even without contention.
func (l *Lease) consumeUnits(t *throttle, units float64) (level float64, delay time.Duration) {
	now := l.quotas.clock.Now()
	return t.consumeUnits(l.tenant, units, l.workspace.UID == "" || l.quotas.activity.isContended(l.tenant, now), now)
}

func (q *Quotas) sleepFor(ctx context.Context, delay time.Duration) error {
	if delay <= 0 {
		return nil
	}
	timer := q.clock.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.C():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
