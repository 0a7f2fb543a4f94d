// Package ttlcache caches loaded values for a short time to live (TTL). It is for data that cannot be watched.
package ttlcache

import (
	"context"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	maxEntries  = 4096
	loadTimeout = 10 * time.Second
	// minTTL applies to errors and invalidated values, so that a caller that retries immediately does not cause a load
	// for each retry.
	minTTL = 500 * time.Millisecond
)

// Cache shares one load among concurrent callers with the same key, and never returns an expired value.
type Cache[K comparable, V any] struct {
	mu      sync.Mutex
	entries *lru.Cache[K, *entry[V]]
}

type entry[V any] struct {
	loaded chan struct{}
	value  V
	err    error
	// These are guarded by Cache.mu, and are zero until loaded is closed.
	loadedAt, expiresAt time.Time
}

// New returns an empty cache.
func New[K comparable, V any]() *Cache[K, V] {
	// lru.New fails only for a size that is not positive.
	entries, _ := lru.New[K, *entry[V]](maxEntries)
	return &Cache[K, V]{entries: entries}
}

// Get returns the cached value of key. On a miss it calls load, which returns the value and its TTL.
func (c *Cache[K, V]) Get(ctx context.Context, key K, load func(context.Context) (V, time.Duration, error)) (V, error) {
	c.mu.Lock()
	e, found := c.entries.Get(key)
	if !found || !e.expiresAt.IsZero() && !time.Now().Before(e.expiresAt) {
		e = &entry[V]{loaded: make(chan struct{})}
		c.entries.Add(key, e)
		// Other callers may wait for this load, so it is not canceled with the caller that started it.
		go c.loadEntry(context.WithoutCancel(ctx), e, load)
	}
	c.mu.Unlock()

	select {
	case <-e.loaded:
		return e.value, e.err
	case <-ctx.Done():
		var zero V
		return zero, ctx.Err()
	}
}

// Invalidate reduces the TTL of key's entry to minTTL.
func (c *Cache[K, V]) Invalidate(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, found := c.entries.Peek(key); found && e.expiresAt.After(e.loadedAt.Add(minTTL)) {
		e.expiresAt = e.loadedAt.Add(minTTL)
	}
}

func (c *Cache[K, V]) loadEntry(ctx context.Context, e *entry[V], load func(context.Context) (V, time.Duration, error)) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	var ttl time.Duration
	if e.value, ttl, e.err = load(ctx); e.err != nil {
		ttl = minTTL
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e.loadedAt = time.Now()
	e.expiresAt = e.loadedAt.Add(ttl)
	close(e.loaded)
}
