package sizedcache

import "testing"

func TestCacheEvictsLeastRecentlyUsedValuesBySize(t *testing.T) {
	cache := New[string, int](10)
	cache.Add("used", 1, 4)
	cache.Add("idle", 2, 4)
	cache.Add("idle", 3, 4) // A replacement is counted once.
	cache.Get("used")
	cache.Add("new", 4, 4)
	for key, expected := range map[string]bool{"used": true, "idle": false, "new": true} {
		if _, found := cache.Get(key); found != expected {
			t.Errorf("Get(%q) found = %t, expected %t", key, found, expected)
		}
	}
	cache.Add("oversized", 5, 11)
	if _, found := cache.Get("oversized"); found {
		t.Error("a value larger than the cache was retained")
	}
}
