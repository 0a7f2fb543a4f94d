package main

import (
	"math"
	"runtime/debug"
)

// readMemoryLimit returns GOMEMLIMIT in bytes, or zero if it is not set. It must be called before tuneGarbageCollector.
func readMemoryLimit() int64 {
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
		return limit
	}
	return 0
}

// tuneGarbageCollector lowers the memory limit, and returns a heap ballast that the caller must keep alive. The ballast is
// never accessed, so it uses no resident memory. An idle heap is a few megabytes, and Go would collect that so often
// as to take a tenth of each call's time. A higher GOGC would instead multiply the heap's peaks.
func tuneGarbageCollector() (ballast []byte) {
	// The chart sets GOMEMLIMIT to the container's limit. Go's limit is soft, so it must be well below that.
	debug.SetMemoryLimit(debug.SetMemoryLimit(-1) / 3 * 2)
	return make([]byte, 32<<20)
}
