// Package sizedcache provides an LRU cache that is bounded by the total size of its values.
package sizedcache

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Cache is safe for concurrent use.
type Cache[K comparable, V any] struct {
	mu        sync.Mutex
	entries   *simplelru.LRU[K, entry[V]]
	freeBytes int
}

type entry[V any] struct {
	value V
	bytes int
}

// New returns a cache whose values take at most maxBytes together.
func New[K comparable, V any](maxBytes int) *Cache[K, V] {
	c := &Cache[K, V]{freeBytes: maxBytes}
	// NewLRU fails only for a capacity that is not positive.
	c.entries, _ = simplelru.NewLRU(math.MaxInt, func(_ K, evicted entry[V]) { c.freeBytes += evicted.bytes })
	return c
}

// Get returns the value of key, and marks it as recently used.
func (c *Cache[K, V]) Get(key K) (value V, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cached, found := c.entries.Get(key)
	return cached.value, found
}

// Add stores value under key, and evicts the least recently used values until the total size fits.
func (c *Cache[K, V]) Add(key K, value V, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(key)
	c.entries.Add(key, entry[V]{value, bytes})
	for c.freeBytes -= bytes; c.freeBytes < 0; {
		c.entries.RemoveOldest()
	}
}
