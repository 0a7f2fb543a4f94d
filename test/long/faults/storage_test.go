package faults

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

// maxStoredBytes is the chart's invocations.maxStoredBytes.
const maxStoredBytes = 512 << 20

func getPeakRSS(t *testing.T, process *harness.Process) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.PID()))
	testenv.RequireNoError(t, err)
	kibibytes, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	testenv.RequireNoError(t, err)
	return kibibytes << 10
}

// fillStorage applies invocations for one workspace until admission denies one, and returns their payload in bytes.
func (f *fixture) fillStorage(t *testing.T, workspace string) (storedBytes int) {
	const payloadBytes = 700 << 10
	for ; storedBytes <= maxStoredBytes; storedBytes += payloadBytes {
		job := toolArguments{Job: "job-" + strings.ToLower(rand.Text()), Payload: newJSONString(payloadBytes)}
		if err := f.Create(t.Context(), f.newInvocation(workspace, "put", job)); err != nil {
			expectErrorContains(t, err, "LIMIT_EXCEEDED")
			break
		}
	}
	return storedBytes
}

func TestManagerAndGatewayRestartWithTheCapOfInvocationsStored(t *testing.T) {
	const hostileCount = 24
	f := newFixture(t, 1)
	gateway := f.gateways[0]
	bystander := f.createWorkspace(t, "bystander")
	for n := range hostileCount {
		f.createWorkspace(t, formatWorkspaceName(n))
	}
	storedBytes := 0
	// An API server that cannot stream a list makes the informers fall back to a plain one.
	for _, streamed := range []string{"false", "true"} {
		t.Run("WatchListClient="+streamed, func(t *testing.T) {
			t.Setenv("KUBE_FEATURE_WatchListClient", streamed)
			// With no gateway the calls stay open, so the restarted one must also read and run them all. That frees
			// the reserve for their results, which the second subtest fills.
			gateway.Kill()
			for n := 0; n < hostileCount && storedBytes <= maxStoredBytes; n++ {
				storedBytes += f.fillStorage(t, formatWorkspaceName(n))
			}
			t.Logf("%d hostile workspaces have stored %d MiB", hostileCount, storedBytes>>20)
			if storedBytes > maxStoredBytes || storedBytes < 292e6 {
				t.Errorf("%d MiB are stored, expected between 292 MB and the cap of %d MiB", storedBytes>>20, maxStoredBytes>>20)
			}
			testenv.RequireNoError(t, f.Manager.RestartWithMemoryLimit(t.Context(), managerMemoryLimit))
			testenv.RequireNoError(t, gateway.RestartWithMemoryLimit(t.Context(), gatewayMemoryLimit))
			for n := range 5 {
				testenv.RequireNoError(t, checkCallSucceeds(t.Context(), bystander, gateway, "put", toolArguments{Job: fmt.Sprint("job-", streamed, n), Payload: newJSONString(64 << 10)}))
			}
			f.waitForOpenCalls(t)
			for name, process := range map[string]*harness.Process{"manager": f.Manager, "gateway": gateway.Process} {
				testenv.RequireNoError(t, process.CheckReady())
				t.Logf("the %s's peak RSS is %d MiB", name, getPeakRSS(t, process)>>20)
			}
			if peak := getPeakRSS(t, f.Manager); peak > managerMemoryLimit/2 {
				t.Errorf("the manager's peak RSS is %d MiB, over half of its limit", peak>>20)
			}
		})
	}
}

// waitForOpenCalls waits until every invocation has been executed.
func (f *fixture) waitForOpenCalls(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), settleTimeout)
	defer cancel()
	testenv.RequireNoError(t, testenv.PollUntil(ctx, func() error {
		sleepWithContext(ctx, time.Second)
		var open metav1.PartialObjectMetadataList
		open.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("ToolInvocationList"))
		for _, phase := range []v1alpha1.InvocationPhase{"", v1alpha1.PhaseRunning} {
			if err := f.List(ctx, &open, client.MatchingFields{"status.phase": string(phase)}); err != nil || len(open.Items) > 0 {
				return fmt.Errorf("%d invocations have the phase %q (%w)", len(open.Items), phase, err)
			}
		}
		return nil
	}))
}
