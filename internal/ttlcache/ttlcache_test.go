package ttlcache_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"sallyport.dev/sallyport/internal/ttlcache"
)

// countingLoader loads the number of loads so far. A load takes one second, and its TTL is one minute.
type countingLoader struct {
	*ttlcache.Cache[string, int32]
	loads atomic.Int32
	err   error
}

func (c *countingLoader) getValue(ctx context.Context) (int32, error) {
	return c.Get(ctx, "key", func(ctx context.Context) (int32, time.Duration, error) {
		time.Sleep(time.Second)
		return c.loads.Add(1), time.Minute, errors.Join(c.err, ctx.Err())
	})
}

func (c *countingLoader) expectValueAfter(t *testing.T, after time.Duration, expected int32) {
	t.Helper()
	time.Sleep(after)
	if got, _ := c.getValue(t.Context()); got != expected {
		t.Errorf("after %v the value is %d, expected %d", after, got, expected)
	}
}

func TestValueIsLoadedOnceUntilItExpiresOrIsInvalidated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &countingLoader{Cache: ttlcache.New[string, int32]()}
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() { c.expectValueAfter(t, 0, 1) })
		}
		callers.Wait()
		c.expectValueAfter(t, 59*time.Second, 1)
		c.expectValueAfter(t, time.Second, 2)
		c.Invalidate("key")
		c.expectValueAfter(t, 0, 2)
		c.expectValueAfter(t, time.Second, 3)
	})
}

func TestErrorIsCachedOnlyForTheMinimumTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &countingLoader{Cache: ttlcache.New[string, int32](), err: errors.New("down")}
		c.expectValueAfter(t, 0, 1)
		c.expectValueAfter(t, 0, 1)
		c.expectValueAfter(t, time.Second, 2)
	})
}

func TestCanceledCallerDoesNotFailOtherCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &countingLoader{Cache: ttlcache.New[string, int32]()}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := c.getValue(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the first caller got %v, expected a timeout", err)
		}
		if got, err := c.getValue(t.Context()); got != 1 || err != nil {
			t.Errorf("the second caller got %d and %v, expected 1 and no error", got, err)
		}
	})
}
