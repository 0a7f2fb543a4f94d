package e2e

import (
	"strings"
	"testing"

	"sallyport.dev/sallyport/test/sandboxtest"
	"sallyport.dev/sallyport/test/testenv"
)

func TestProbeReportsNoLeakInAWarmStartedWorkspace(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	sandboxtest.ApplyWarmPool(f, "pool", 1, sandboxtest.FormatSandbox(sandboxtest.IdleScript))
	warmPod := f.ListPods()[0].Name
	sandboxtest.ApplyWorkspace(f, "coder", "templateRef: {name: pool}")
	if pod := sandboxtest.WaitForAgent(f, "coder").Pod; pod != warmPod {
		t.Fatalf("the workspace has pod %s, expected the warm pod %s", pod, warmPod)
	}
	if output, exitCode := runProbe(t, f.Namespace); exitCode != 0 || !strings.HasSuffix(output, " blocked, 0 leaked, 0 unknown\n") {
		t.Errorf("the exit code is %d, expected 0 and no leaks:\n%s", exitCode, output)
	}
}
