package main

import "runtime"

// spareProcessorCount covers one costly evaluation and the garbage collector.
const spareProcessorCount = 2

// addSpareProcessors raises GOMAXPROCS above the number of CPUs, which it returns. Go lets a busy goroutine keep its
// processor for 10 ms, but the kernel runs a thread that wakes almost at once. With spare processors, one workspace's
// small request therefore does not wait for another's costly one.
func addSpareProcessors() (cpuCount int) {
	cpuCount = runtime.GOMAXPROCS(0)
	runtime.GOMAXPROCS(cpuCount + spareProcessorCount)
	return cpuCount
}
