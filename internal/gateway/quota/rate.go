package quota

import (
	"maps"
	"sync"
	"time"
)

// Rate describes a token bucket that holds Burst tokens, and gains one each Interval.
type Rate struct {
	Interval time.Duration
	Burst    int
}

// PerMinute returns the Rate of a bucket that holds count tokens and refills in a minute.
func PerMinute(count int) Rate {
	return Rate{Interval: time.Minute / time.Duration(max(count, 1)), Burst: count}
}

// RateLimiter is a token bucket for each key. It stores only buckets that are not full. The zero value is ready for
// use, and it is safe for concurrent use.
type RateLimiter[K comparable] struct {
	mu sync.Mutex
	// fullAt is the time at which each bucket will be full.
	fullAt  map[K]time.Time
	sweptAt time.Time
}

// Allow consumes one of key's tokens, and reports whether there was one.
func (r *RateLimiter[K]) Allow(key K, rate Rate, now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fullAt == nil {
		r.fullAt = map[K]time.Time{}
	}
	if now.Sub(r.sweptAt) > time.Minute {
		r.sweptAt = now
		maps.DeleteFunc(r.fullAt, func(_ K, fullAt time.Time) bool { return fullAt.Before(now) })
	}
	refillTime, allowed := r.planConsumption(key, rate, now)
	if allowed {
		r.fullAt[key] = now.Add(refillTime)
	}
	return allowed
}

// IsExhausted reports whether Allow would return false.
func (r *RateLimiter[K]) IsExhausted(key K, rate Rate, now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, allowed := r.planConsumption(key, rate, now)
	return !allowed
}

// RefundToken returns a token that Allow consumed.
func (r *RateLimiter[K]) RefundToken(key K, rate Rate) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if fullAt, found := r.fullAt[key]; found {
		r.fullAt[key] = fullAt.Add(-rate.Interval)
	}
}

// planConsumption returns how long the bucket would take to refill after losing a token, and whether it has one.
func (r *RateLimiter[K]) planConsumption(key K, rate Rate, now time.Time) (refillTime time.Duration, allowed bool) {
	refillTime = max(r.fullAt[key].Sub(now), 0) + rate.Interval
	return refillTime, refillTime <= time.Duration(rate.Burst)*rate.Interval
}
