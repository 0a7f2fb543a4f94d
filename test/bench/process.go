package main

import (
	"context"
	"time"

	"github.com/prometheus/procfs"
)

func readProcessStat(pid int) (procfs.ProcStat, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return process.Stat()
}

// readRSS returns the resident set size of process pid in MiB. It includes the executable's file-backed pages, which
// all processes of that executable on a node share.
func readRSS(pid int) (float64, error) {
	stat, err := readProcessStat(pid)
	return float64(stat.ResidentMemory()) / (1 << 20), err
}

// readAnonymousRSS returns the resident set size of process pid in MiB, without file-backed pages.
func readAnonymousRSS(pid int) (float64, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	status, err := process.NewStatus()
	return float64(status.RssAnon) / (1 << 20), err
}

// measureCPUPerRequest returns a function that generates load for duration, and returns the CPU time of process pid
// per request in microseconds. Other load on the machine affects it less than it affects throughput.
func (l *loadGenerator) measureCPUPerRequest(ctx context.Context, duration time.Duration, pid int) func() (float64, error) {
	return func() (float64, error) {
		before, err := readProcessStat(pid)
		if err != nil {
			return 0, err
		}
		sent := l.requestCount.Load()
		if _, err := l.measureRate(ctx, duration)(); err != nil {
			return 0, err
		}
		after, err := readProcessStat(pid)
		return 1e6 * (after.CPUTime() - before.CPUTime()) / float64(l.requestCount.Load()-sent), err
	}
}
