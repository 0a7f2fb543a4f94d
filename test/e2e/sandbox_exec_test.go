package e2e

import (
	"bufio"
	"io"
	"strings"
	"testing"

	"sallyport.dev/sallyport/internal/cli"
	"sallyport.dev/sallyport/test/clitest"
	"sallyport.dev/sallyport/test/sandboxtest"
	"sallyport.dev/sallyport/test/testenv"
)

func TestExecFailsIfTheKubeletIsKilled(t *testing.T) {
	testenv.RequirePrerequisites(t, testenv.CheckDevNode)
	f := testenv.NewFixture(t)
	sandboxtest.ApplyWorkspace(f, "coder", sandboxtest.FormatSandbox(sandboxtest.IdleScript))
	sandboxtest.WaitForReason(f, "coder", "Running")
	for script, exitCode := range map[string]int{"exit 0": 0, "exit 254": 255, "kill -9 $$": 137} {
		t.Run(script, func(t *testing.T) {
			expectCommand(f.ForSubtest(t), exitCode, "", "exec", "coder", "--", "sh", "-c", script)
		})
	}
	expectCommand(f, 127, "not found", "exec", "coder", "--", "absent")

	output, out := io.Pipe()
	var stderr strings.Builder
	exitCode := make(chan int, 1)
	go func() {
		defer out.Close()
		exitCode <- cli.Run(t.Context(), clitest.NewAdmin(f.Namespace).BuildCommandLine("exec", "coder", "--", "sh", "-c", "echo started; sleep 60; exit 1"), nil, out, &stderr)
	}()
	_, err := bufio.NewReader(output).ReadString('\n')
	testenv.RequireNoError(t, err)
	testenv.InjectFault(t, testenv.Kubelet.Kill)
	if actual := <-exitCode; actual != 2 {
		t.Errorf("exec exited with code %d, expected 2: %s", actual, &stderr)
	}
}
