package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

var soakDuration = flag.Duration("soak", 20*time.Minute, "how long the soak lasts")

const soakSampleCount = 60

// growthLimits say by how much the median of a gauge may rise from the soak's second quarter to its last.
var growthLimits = []struct {
	gauge     string
	unit      float64
	maxGrowth float64
}{
	{"go_goroutines", 1, 10},
	{"process_open_fds", 1, 10},
	{"go_gc_heap_live_bytes", 1 << 20, 2},
	{"process_resident_memory_bytes", 1 << 20, 12},
}

func TestSoakKeepsMemoryAndGoroutinesFlat(t *testing.T) {
	f := newFixture(t, 1)
	f.applyPolicy(t, fmt.Sprintf("rego: %q", baseRego))
	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	var taskCount, failureCount atomic.Int64
	for name, task := range f.newSoakTasks(t) {
		load.Go(func() {
			for n := 0; sleepWithContext(ctx, task.interval); n++ {
				taskCount.Add(1)
				if err := task.run(ctx, fmt.Sprint("job-", n)); err != nil && ctx.Err() == nil {
					failureCount.Add(1)
					t.Logf("%s: %v", name, err)
				}
			}
		})
	}

	programs := map[string]*harness.Process{"gateway": f.gateways[0].Process, "manager": f.Manager}
	samples := map[string][]map[string]float64{}
	started := time.Now()
	for n := range soakSampleCount {
		time.Sleep(time.Until(started.Add(*soakDuration * time.Duration(n+1) / soakSampleCount)))
		if n%3 == 0 {
			f.churnWorkspace(t, fmt.Sprint("transient-", n))
		}
		for name, program := range programs {
			samples[name] = append(samples[name], scrapeMetrics(t, program))
		}
	}
	t.Logf("%d tasks in %s, of which %d failed", taskCount.Load(), time.Since(started).Round(time.Second), failureCount.Load())
	if failureCount.Load()*1000 > taskCount.Load() {
		t.Error("more than 0.1% of the tasks failed")
	}
	for name := range programs {
		for _, limit := range growthLimits {
			var quarters []float64
			for quarter := range slices.Chunk(samples[name], soakSampleCount/4) {
				quarters = append(quarters, computeMedian(quarter, limit.gauge)/limit.unit)
			}
			t.Logf("%s, %s, by quarter: %.1f", name, limit.gauge, quarters)
			if quarters[1] == 0 || quarters[3] > quarters[1]+limit.maxGrowth {
				t.Errorf("%s of the %s is zero, or grew by more than its limit", limit.gauge, name)
			}
		}
	}
}

type soakTask struct {
	interval time.Duration
	run      func(ctx context.Context, job string) error
}

// newSoakTasks returns a task for each code path on which the gateway holds a resource.
func (f *fixture) newSoakTasks(t *testing.T) map[string]soakTask {
	pod, disconnectingPod, gateway := f.createWorkspace(t, "agent"), f.createWorkspace(t, "disconnecting"), f.gateways[0]
	caller, modelRequest := f.newEgressClientForPod(t, pod), formatPaddedObject(64<<10, noTools)
	return map[string]soakTask{
		"read": {50 * time.Millisecond, func(ctx context.Context, job string) error {
			return checkCallSucceeds(ctx, pod, gateway, "get", toolArguments{Job: job})
		}},
		"large read": {3 * time.Second, func(ctx context.Context, job string) error {
			return checkCallSucceeds(ctx, pod, gateway, "get", toolArguments{Job: job, ResultBytes: 256 << 10})
		}},
		"denial": {200 * time.Millisecond, func(ctx context.Context, job string) error {
			reply, err := callTool(ctx, pod, gateway, "put", toolArguments{Job: job, Region: "production"})
			return errors.Join(err, reply.CheckDenied(v1alpha1.ReasonPolicyDenied))
		}},
		"write": {2 * time.Second, func(ctx context.Context, job string) error {
			return checkCallSucceeds(ctx, pod, gateway, "put", toolArguments{Job: job, Key: job})
		}},
		"client that disconnects": {time.Second, func(ctx context.Context, job string) error {
			ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
			defer cancel()
			if _, err := callTool(ctx, disconnectingPod, gateway, "get", toolArguments{Job: job, DurationMillis: 2000}); !errors.Is(err, context.DeadlineExceeded) {
				return fmt.Errorf("the call ended before its client disconnected: %w", err)
			}
			return nil
		}},
		// The stream is left unfinished, so each round also opens a tunnel and ends one.
		"egress": {500 * time.Millisecond, func(ctx context.Context, _ string) error {
			stream, err := caller.openResponse(ctx, http.MethodGet, nil)
			if err != nil {
				return err
			}
			defer stream.Close()
			return caller.postBody(ctx, modelRequest)
		}},
		"approval": {15 * time.Second, func(ctx context.Context, job string) error {
			ran := make(chan error, 1)
			go func() {
				ran <- checkCallSucceeds(ctx, pod, gateway, "delete", toolArguments{Job: job, DryRun: new(false)})
			}()
			pending, err := scenario.WaitForPendingInvocation(ctx, f.Cluster, f.namespace, `"`+job+`"`)
			if err == nil {
				err = f.approverClient.Create(ctx, scenario.NewApproval(pending, v1alpha1.Approve))
			}
			return errors.Join(err, <-ran)
		}},
		"collection": {30 * time.Second, func(ctx context.Context, _ string) error { return f.deleteFinishedInvocations(ctx) }},
	}
}

// deleteFinishedInvocations deletes invocations sooner than the gateway would, so that their number stays constant.
func (f *fixture) deleteFinishedInvocations(ctx context.Context) error {
	invocations, err := f.listInvocations(ctx)
	for _, invocation := range invocations {
		if ended := invocation.Status.FinishedAt; ended != nil && time.Since(ended.Time) > time.Minute {
			err = errors.Join(err, f.Delete(ctx, &invocation))
		}
	}
	return err
}

// churnWorkspace creates a workspace, makes a call from it, and deletes it.
func (f *fixture) churnWorkspace(t *testing.T, name string) {
	f.createWorkspace(t, name).HTTP.CloseIdleConnections()
	workspace := &v1alpha1.AgentWorkspace{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name}}
	testenv.RequireNoError(t, f.Get(t.Context(), client.ObjectKeyFromObject(workspace), workspace))
	testenv.RequireNoError(t, f.Delete(t.Context(), workspace))
	// The harness has no garbage collector.
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: workspace.Status.Identity.PodName}}
	testenv.RequireNoError(t, client.IgnoreNotFound(f.Delete(t.Context(), pod)))
}

func computeMedian(samples []map[string]float64, gauge string) float64 {
	var values []float64
	for _, sample := range samples {
		values = append(values, sample[gauge])
	}
	slices.Sort(values)
	return values[len(values)/2]
}

// sleepWithContext sleeps for duration, and returns false if ctx is canceled first.
func sleepWithContext(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
