package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

// These are the chart's memory limits.
const (
	gatewayMemoryLimit = 1 << 30
	managerMemoryLimit = 512 << 20
)

const slowRego = baseRego + `deny contains "never" if {
	input.call.arguments.job == "job-endless"
	digits := numbers.range(1, 1000)
	some a in digits; some b in digits; some c in digits
	a + b + c < 0
}`

func TestEachLimitHoldsUnderTheChartsMemoryLimit(t *testing.T) {
	f := newFixture(t, 1)
	programs := map[string]*harness.Process{"gateway": f.gateways[0].Process, "manager": f.Manager}
	testenv.RequireNoError(t, programs["gateway"].RestartWithMemoryLimit(t.Context(), gatewayMemoryLimit))
	testenv.RequireNoError(t, programs["manager"].RestartWithMemoryLimit(t.Context(), managerMemoryLimit))
	f.applyPolicy(t, fmt.Sprintf("rego: %q", slowRego))
	for _, limit := range []struct {
		name string
		test func(*testing.T)
	}{
		{"size of a call", f.testCallSizeLimits},
		{"size of an object", f.testObjectSizeLimits},
		{"requests in flight", f.testRequestsInFlightLimit},
		{"connections", f.testConnectionLimits},
		{"slow clients", f.testSlowClients},
		{"memory in flight", f.testCallMemory},
		{"size of an egress request", f.testEgressSizeLimits},
		{"egress in flight", f.testEgressInFlightLimits},
		{"memory budget for egress bodies", f.testBodyMemoryBudget},
		{"egress bodies that wait", f.testWaitingBodies},
		{"memory of egress bodies", f.testEgressMemory},
		{"pending approvals", f.testPendingApprovalLimit},
		{"share of the audit log", f.testAuditQuota},
	} {
		t.Run(limit.name, limit.test)
	}
	for name, program := range programs {
		t.Logf("peak memory of the %s: %s", name, describePeakMemory(t, name, program))
	}
}

// describePeakMemory returns the peak memory of program, and fails the test if it has exited.
func describePeakMemory(t *testing.T, name string, program *harness.Process) string {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", program.PID()))
	if err != nil || program.CheckReady() != nil {
		t.Fatalf("the %s has exited or is not ready:\n%s", name, program.ReadLogTail())
	}
	sizes := regexp.MustCompile(`(?s)VmHWM:\s*(\d+ kB).*VmData:\s*(\d+ kB)`).FindSubmatch(status)
	return fmt.Sprintf("%s resident; %s mapped, which is what the limit counts", sizes[1], sizes[2])
}

func newJSONString(bytes int) json.RawMessage { return []byte(`"` + strings.Repeat("x", bytes) + `"`) }

func newNestedArray(depth int) json.RawMessage {
	return []byte(strings.Repeat("[", depth) + `"leaf"` + strings.Repeat("]", depth))
}

func newDenseArray(values int) json.RawMessage {
	return []byte("[" + strings.Repeat("{},", values-1) + "{}]")
}

// expectErrorContains fails the test unless err contains expectedError.
func expectErrorContains(t *testing.T, err error, expectedError string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expectedError) {
		t.Errorf("got %.400v, expected an error with %q", err, expectedError)
	}
}

func (f *fixture) testCallSizeLimits(t *testing.T) {
	pod := f.createWorkspace(t, "sizes")
	for _, c := range []struct {
		name, tool    string
		within, over  toolArguments
		expectedError string
	}{
		{"arguments of a read", "get", toolArguments{Payload: newJSONString(760 << 10)}, toolArguments{Payload: newJSONString(770 << 10)}, "768 KiB"},
		{"arguments of a write", "put", toolArguments{Payload: newJSONString(760 << 10)}, toolArguments{Payload: newJSONString(770 << 10)}, "768 KiB"},
		{"nesting depth", "get", toolArguments{Payload: newNestedArray(63)}, toolArguments{Payload: newNestedArray(64)}, "nested more than 64 deep"},
		{"value count", "put", toolArguments{Payload: newDenseArray(99_990)}, toolArguments{Payload: newDenseArray(100_000)}, "over 100000 keys and values"},
		{"validation steps", "get_tree", toolArguments{Payload: newNestedArray(10)}, toolArguments{Payload: newNestedArray(60)}, "over 1000000 steps"},
		{"result", "get", toolArguments{ResultBytes: 16<<20 - 1024}, toolArguments{ResultBytes: 16 << 20}, "larger than 16 MiB"},
		{"policy evaluation time", "get", toolArguments{}, toolArguments{Job: "job-endless"}, "timed out after 2s"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.within.Job = "job-1"; c.over.Job == "" {
				c.over.Job = "job-2"
			}
			// On a busy machine, a policy may time out on the largest arguments.
			testenv.WaitUntil(t, func() error { return checkCallSucceeds(t.Context(), pod, f.gateways[0], c.tool, c.within) })
			started := time.Now()
			expectErrorContains(t, checkCallSucceeds(t.Context(), pod, f.gateways[0], c.tool, c.over), c.expectedError)
			t.Logf("denied in %s", time.Since(started).Round(time.Millisecond))
		})
	}
	// The denial precedes the body, so the client sends none in order to receive it reliably.
	connection := dialGateway(t, pod, f.gateways[0])
	connection.sendRequest(t, pod, 4<<20+1, "")
	expectErrorContains(t, connection.readResponse(), "larger than 4 MiB")
}

func (f *fixture) testObjectSizeLimits(t *testing.T) {
	formatServer := func(schema string) string {
		return `apiVersion: sallyport.dev/v1alpha1
kind: ToolServer
metadata: {name: other}
spec: {mcp: {serviceRef: {name: other, port: 8080}}, tools: [{name: t, inputSchema: {type: object, ` + schema + `}}]}`
	}
	formatDescribedServer := func(bytes int) string { return formatServer("description: " + string(newJSONString(bytes))) }
	formatNestedServer := func(depth int) string {
		return formatServer(strings.Repeat("not: {", depth) + strings.Repeat("}", depth))
	}
	formatRegoPolicy := func(rego string) string {
		return formatPolicy("other", fmt.Sprintf("appliesTo: [Egress], rego: %q", baseRego+rego))
	}
	for _, c := range []struct{ name, within, over, expectedError string }{
		{"schema size", formatDescribedServer(255 << 10), formatDescribedServer(256 << 10), "over 256 KiB"},
		{"schema depth", formatNestedServer(63), formatNestedServer(64), "nested more than 64 deep"},
		{"policy size", formatRegoPolicy("# " + string(newJSONString(255<<10))), formatRegoPolicy("# " + string(newJSONString(256<<10))), "262144"},
		{"policy depth", formatRegoPolicy("deny contains 1 if input.call.arguments.x == " + string(newNestedArray(30))), formatRegoPolicy("deny contains 1 if input.call.arguments.x == " + string(newNestedArray(100_000))), "nested more than"},
	} {
		t.Run(c.name, func(t *testing.T) {
			testenv.RequireNoError(t, f.ApplyYAML(t.Context(), f.namespace, c.within))
			expectErrorContains(t, f.ApplyYAML(t.Context(), f.namespace, c.over), c.expectedError)
		})
	}
}

func (f *fixture) testRequestsInFlightLimit(t *testing.T) {
	pod, other := f.createWorkspace(t, "busy"), f.createWorkspace(t, "not-busy")
	ctx, disconnect := context.WithCancel(t.Context())
	ended := make(chan error, 129)
	for range cap(ended) {
		go func() {
			ended <- checkCallSucceeds(ctx, pod, f.gateways[0], "get", toolArguments{Job: "job-1", DurationMillis: 100_000})
		}()
	}
	expectErrorContains(t, <-ended, "LIMIT_EXCEEDED: the workspace has reached its limit of 128 MCP requests in flight")
	testenv.RequireNoError(t, checkCallSucceeds(ctx, other, f.gateways[0], "get", toolArguments{Job: "job-1"}))
	if len(ended) > 0 {
		t.Errorf("a request within the limit ended: %v", <-ended)
	}
	disconnect()
	testenv.WaitUntil(t, func() error {
		return checkCallSucceeds(t.Context(), pod, f.gateways[0], "get", toolArguments{Job: "job-1"})
	})
}

// testCallMemory makes four workspaces request several times the gateway's memory at once.
func (f *fixture) testCallMemory(t *testing.T) {
	var pods []*harness.PodClient
	for n := range 4 {
		pods = append(pods, f.createWorkspace(t, fmt.Sprint("high-memory-", n)))
	}
	other := f.createWorkspace(t, "not-high-memory")
	for name, c := range map[string]struct {
		tool      string
		arguments toolArguments
	}{
		"large requests":   {"get", toolArguments{Payload: newJSONString(4<<20 - 1024)}},
		"dense arguments":  {"get", toolArguments{Payload: newDenseArray(99_000), DurationMillis: 5000}},
		"costly arguments": {"get_tree", toolArguments{Payload: newNestedArray(13)}},
		"large results":    {"get", toolArguments{ResultBytes: 15 << 20}},
	} {
		t.Run(name, func(t *testing.T) {
			c.arguments.Job = "job-1"
			ctx, disconnect := context.WithTimeout(t.Context(), 12*time.Second)
			var clients sync.WaitGroup
			for n := range 4 * 48 {
				clients.Go(func() { _ = callAndDiscardResponse(ctx, pods[n%4], f.gateways[0], c.tool, c.arguments) })
			}
			sleepWithContext(ctx, 3*time.Second)
			if err := checkCallSucceeds(t.Context(), other, f.gateways[0], "get", toolArguments{Job: "job-1"}); err != nil {
				t.Errorf("another workspace's call failed: %v", err)
			}
			clients.Wait()
			disconnect()
		})
	}
	// All memory has been released.
	for _, pod := range pods {
		testenv.WaitUntil(t, func() error {
			return checkCallSucceeds(t.Context(), pod, f.gateways[0], "get", toolArguments{Job: "job-1", Payload: newJSONString(700 << 10), ResultBytes: 3 << 20})
		})
	}
}

func (f *fixture) testPendingApprovalLimit(t *testing.T) {
	pod, other := f.createWorkspace(t, "many-approvals"), f.createWorkspace(t, "no-approvals")
	for n := range 100 {
		testenv.RequireNoError(t, f.Create(t.Context(), f.newInvocation("many-approvals", "delete", toolArguments{Job: fmt.Sprint("job-", n), DryRun: new(false)})))
	}
	testenv.WaitUntil(t, func() error {
		pending, err := f.listInvocations(t.Context(), client.MatchingFields{"status.phase": string(v1alpha1.PhasePendingApproval)})
		if err == nil && len(pending) != 100 {
			err = fmt.Errorf("%d calls are pending, expected 100", len(pending))
		}
		return err
	})
	expectErrorContains(t, checkCallSucceeds(t.Context(), pod, f.gateways[0], "delete", toolArguments{Job: "job-100", DryRun: new(false)}), "has 100 calls waiting or running")
	testenv.RequireNoError(t, checkCallSucceeds(t.Context(), other, f.gateways[0], "put", toolArguments{Job: "job-100"}))
}

func (f *fixture) testAuditQuota(t *testing.T) {
	const directoryBytes, callBytes = 256 << 20, 700 << 10
	gateway, err := f.StartGateway(t.Context(), 1, fmt.Sprint("--audit-max-bytes=", directoryBytes))
	testenv.RequireNoError(t, err)
	testenv.RequireNoError(t, gateway.RestartWithMemoryLimit(t.Context(), gatewayMemoryLimit))
	pod, other := f.createWorkspace(t, "large-records"), f.createWorkspace(t, "small-records")
	testenv.WaitUntil(t, func() error { return checkCallSucceeds(t.Context(), pod, gateway, "get", toolArguments{Job: "job-1"}) })
	for range directoryBytes/4/callBytes + 1 {
		testenv.RequireNoError(t, checkCallSucceeds(t.Context(), pod, gateway, "get", toolArguments{Job: "job-1", Payload: newJSONString(callBytes)}))
	}
	expectErrorContains(t, checkCallSucceeds(t.Context(), pod, gateway, "get", toolArguments{Job: "job-1"}), "LIMIT_EXCEEDED: the workspace or its namespace has exceeded its quota")
	testenv.WaitUntil(t, func() error {
		return checkCallSucceeds(t.Context(), other, gateway, "get", toolArguments{Job: "job-1"})
	})
}
