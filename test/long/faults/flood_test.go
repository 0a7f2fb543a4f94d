package faults

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

const (
	floodClientCount   = 128
	floodRoundCount    = 3
	floodRoundDuration = 5 * time.Second
	maxSlowdown        = 3
)

func TestFloodLeavesAnotherWorkspacesP99WithinThreeTimes(t *testing.T) {
	f := newFixture(t, 1)
	f.applyPolicy(t, fmt.Sprintf("rego: %q", baseRego))
	gateway, bystander := f.gateways[0], f.createWorkspace(t, "bystander")
	denseBody := formatObject(formatToolsMember(10_000, "0"))
	for n, flood := range []struct {
		name, tool string
		order      toolArguments
		change     func(*harness.PodClient)
		// egress, if set, goes through the proxy in place of a call.
		egress func(egressClient, context.Context) error
	}{
		{name: "allowed reads", tool: "get"},
		{name: "denied calls", tool: "get", order: toolArguments{Region: "production"}},
		{name: "results of 1 MiB", tool: "get", order: toolArguments{ResultBytes: 1 << 20}},
		{name: "arguments of 10,000 values", tool: "get", order: toolArguments{Payload: newDenseArray(10_000)}},
		{name: "requests with no token", tool: "get", change: func(p *harness.PodClient) { p.Token = "" }},
		{name: "a connection for each call", tool: "get", change: func(p *harness.PodClient) { p.HTTP.Transport.(*http.Transport).DisableKeepAlives = true }},
		{name: "writes", tool: "put"},
		{name: "egress requests", egress: egressClient.postSmallBody},
		{name: "egress bodies of 10,000 values", egress: func(a egressClient, ctx context.Context) error { return a.postBody(ctx, denseBody) }},
		{name: "downloads of 1 MiB", egress: egressClient.downloadLargeBody},
	} {
		t.Run(flood.name, func(t *testing.T) {
			pod := f.createWorkspace(t, fmt.Sprint("flooder-", n))
			if flood.change != nil {
				flood.change(pod)
			}
			send := func(arguments toolArguments) error {
				return callAndDiscardResponse(t.Context(), pod, gateway, flood.tool, arguments)
			}
			if flood.egress != nil {
				flooder := f.newEgressClientForPod(t, pod)
				send = func(toolArguments) error { return flood.egress(flooder, t.Context()) }
			}
			var baseline, flooded []time.Duration
			var sent, responseCount atomic.Int64
			// The rounds alternate, so that other load on the machine affects both equally.
			for range floodRoundCount {
				baseline = append(baseline, measureReadLatencies(t, bystander, gateway)...)
				ctx, stop := context.WithCancel(t.Context())
				var clients sync.WaitGroup
				for range floodClientCount {
					clients.Go(func() {
						for arguments := flood.order; ctx.Err() == nil; {
							arguments.Job = fmt.Sprint("job-", sent.Add(1))
							// The request is not canceled with ctx, since the gateway's work on it would then overlap the baseline round.
							if send(arguments) == nil {
								responseCount.Add(1)
							}
						}
					})
				}
				flooded = append(flooded, measureReadLatencies(t, bystander, gateway)...)
				stop()
				clients.Wait()
			}
			before, during := computePercentile(baseline, 99), computePercentile(flooded, 99)
			t.Logf("p99 %s at baseline, %s flooded: %.2f times; medians %s and %s, of %d and %d reads; %d requests of the flood got a response",
				before, during, float64(during)/float64(before), computePercentile(baseline, 50), computePercentile(flooded, 50), len(baseline), len(flooded), responseCount.Load())
			if responseCount.Load() < floodClientCount || during > maxSlowdown*before {
				t.Errorf("expected at least %d responses to the flood, and a p99 within %d times the baseline", floodClientCount, maxSlowdown)
			}
		})
	}
}

func measureReadLatencies(t *testing.T, pod *harness.PodClient, gateway *harness.Gateway) (times []time.Duration) {
	for end := time.Now().Add(floodRoundDuration); time.Now().Before(end); time.Sleep(2 * time.Millisecond) {
		started := time.Now()
		testenv.RequireNoError(t, checkCallSucceeds(t.Context(), pod, gateway, "get", toolArguments{Job: "job-1"}))
		times = append(times, time.Since(started))
	}
	return times
}

func computePercentile(times []time.Duration, p int) time.Duration {
	slices.Sort(times)
	return times[len(times)*p/100].Round(time.Microsecond)
}
