package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/cli"
	"sallyport.dev/sallyport/test/clitest"
	"sallyport.dev/sallyport/test/sandboxtest"
	"sallyport.dev/sallyport/test/testenv"
)

// expectCommand runs the CLI with args and "input" on standard input. It must exit with exitCode, and print substring
// on standard output or standard error.
func expectCommand(f *testenv.Fixture, exitCode int, substring string, args ...string) {
	f.T.Helper()
	result := clitest.NewAdmin(f.Namespace).Run(f.T.Context(), "input", args...)
	if result.ExitCode != exitCode || !strings.Contains(result.Stdout+result.Stderr, substring) {
		f.T.Errorf("sallyport %q: got %+v, expected exit code %d and %q", args, result, exitCode, substring)
	}
}

// interruptPendingRun sends SIGINT to a `sallyport run` process whose workspace cannot be scheduled.
func interruptPendingRun(t *testing.T, f *testenv.Fixture) {
	program := filepath.Join(t.TempDir(), "sallyport")
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-w", "-o", program, testenv.ResolvePath("cmd/sallyport")).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
	defer cancel()
	run := exec.CommandContext(ctx, program, clitest.NewAdmin(f.Namespace).BuildCommandLine("run", "--template", "unschedulable", "--", "true")[1:]...)
	stderr, err := run.StderrPipe()
	f.RequireNoError(err)
	f.RequireNoError(run.Start())
	if line, _ := bufio.NewReader(stderr).ReadString('\n'); !strings.HasPrefix(line, "waiting: the pod cannot be scheduled") {
		t.Errorf("the pending run printed %q, expected the reason for the wait", line)
	}
	f.RequireNoError(run.Process.Signal(os.Interrupt))
	// A process that the signal killed has no exit code, though a shell would report 130 for it too.
	if err := run.Wait(); run.ProcessState.ExitCode() != 130 {
		t.Errorf("the interrupted run ended with %v, expected exit code 130", err)
	}
}

func TestRunForwardsOutputAndExitCodeAndCleansUp(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	sandboxtest.ApplyWarmPool(f, "job", 0, sandboxtest.FormatSandbox("echo own command", "restartPolicy: Never", "storage: {size: 1Mi}"))
	sandboxtest.ApplyWarmPool(f, "unschedulable", 0, "sandbox: {image: sallyport.local/absent, imagePullPolicy: Never, nodeSelector: {pool: absent}}")
	sandboxtest.ApplyWarmPool(f, "warm", 1, sandboxtest.FormatSandbox(sandboxtest.IdleScript))
	warmPod := f.ListPods()[0].Name

	expectCommand(f, 3, warmPod+"\ninput", "run", "--template", "warm", "-i", "--", "sh", "-c", "cat /etc/hostname -; exit 3")
	expectCommand(f, 4, "$(HOME) $$", "run", "--template", "job", "-e", "A=$(HOME)", "--", "sh", "-c", `echo "$A" '$$'; exit 4`)
	expectCommand(f, 2, "did not start in 1ms", "run", "--template", "unschedulable", "--start-timeout", "1ms", "--", "true")

	interruptPendingRun(t, f)

	output, out := io.Pipe()
	f.RequireNoError(output.Close())
	if result := cli.Run(t.Context(), clitest.NewAdmin(f.Namespace).BuildCommandLine("run", "--template", "warm", "--", "yes"), nil, out, out); result != 2 {
		t.Errorf("the run whose output is closed exited with code %d, expected 2", result)
	}
	testenv.WaitUntil(t, func() error {
		var workspaces v1alpha1.AgentWorkspaceList
		var volumes corev1.PersistentVolumeClaimList
		f.RequireNoError(f.List(t.Context(), &workspaces, client.InNamespace(f.Namespace)))
		f.RequireNoError(f.List(t.Context(), &volumes, client.InNamespace(f.Namespace)))
		if len(workspaces.Items)+len(volumes.Items) > 0 {
			return fmt.Errorf("%d workspaces and %d volumes are left", len(workspaces.Items), len(volumes.Items))
		}
		return nil
	})
}

func TestExecLogsAndCopyReachTheAgent(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	sandboxtest.ApplyWorkspace(f, "podless")
	sandboxtest.ApplyWorkspace(f, "coder", "inputs: Trusted", sandboxtest.FormatSandbox(`printf 'one\n\033]0;title\007\té\n'; `+sandboxtest.IdleScript))
	f.WaitForLog(sandboxtest.WaitForAgent(f, "coder"), "title")
	expectCommand(f, 0, "one\n\x1b]0;title", "logs", "coder")
	expectCommand(f, 5, "/workspace", "exec", "coder", "--", "sh", "-c", "pwd; exit 5")
	expectCommand(f, 2, "has no pod", "exec", "podless", "--", "true")

	t.Run("in a terminal", func(t *testing.T) {
		ptyMaster, terminal, err := pty.Open()
		testenv.RequireNoError(t, err)
		defer ptyMaster.Close()
		defer terminal.Close()
		testenv.RequireNoError(t, pty.Setsize(terminal, &pty.Winsize{Rows: 31, Cols: 97}))
		terminalOutput := bufio.NewReader(ptyMaster)
		cli.Run(t.Context(), clitest.NewAdmin(f.Namespace).BuildCommandLine("logs", "coder", "--tail", "1"), terminal, terminal, terminal)
		if line, _ := terminalOutput.ReadString('\n'); line != `\u001b]0;title\u0007`+"\té\r\n" {
			t.Errorf("the terminal received %q", line)
		}
		fmt.Fprintln(ptyMaster, `for i in $(seq 100); do [ "$(stty size)" = "31 97" ] && exit 6; sleep 0.1; done; exit 1`)
		if exitCode := cli.Run(t.Context(), clitest.NewAdmin(f.Namespace).BuildCommandLine("exec", "coder"), terminal, terminal, terminal); exitCode != 6 {
			t.Errorf("the shell, which should have the terminal's size, exited with code %d, expected 6", exitCode)
		}
	})

	localDir := t.TempDir()
	getLocalPath := func(name string) string { return filepath.Join(localDir, name) }
	isTainted := func() bool {
		return metav1.HasAnnotation(sandboxtest.WaitForReason(f, "coder", "Running").ObjectMeta, v1alpha1.TaintedAnnotation)
	}
	f.RequireNoError(os.MkdirAll(getLocalPath("in/deep"), 0o755))
	f.RequireNoError(os.WriteFile(getLocalPath("in/deep/-note"), []byte("note"), 0o644))
	expectCommand(f, 2, "no such file", "cp", getLocalPath("absent"), "coder:")
	expectCommand(f, 0, "", "cp", "--trusted", getLocalPath("in"), "coder:")
	expectCommand(f, 0, "", "cp", "--trusted", getLocalPath("in")+"/.", "coder:")
	if isTainted() {
		t.Error("the workspace is tainted before any untrusted file was copied into it")
	}
	expectCommand(f, 0, "now tainted", "cp", getLocalPath("in/deep/-note"), "coder:/tmp/renamed")
	if !isTainted() {
		t.Error("the workspace is not tainted")
	}
	expectCommand(f, 0, "notenotenote", "exec", "coder", "--", "sh", "-c", "ln -s /etc in/out; cat in/deep/-note deep/-note /tmp/renamed")

	expectCommand(f, 1, "in/out", "cp", "coder:in", getLocalPath("back"))
	expectCommand(f, 0, "", "cp", "coder:deep/-note", localDir)
	expectCommand(f, 0, "", "cp", "coder:deep/.", getLocalPath("contents"))
	expectCommand(f, 2, "No such file", "cp", "coder:absent", localDir)
	for _, name := range []string{"back/deep/-note", "-note", "contents/-note"} {
		if content, err := os.ReadFile(getLocalPath(name)); string(content) != "note" {
			t.Errorf("%s contains %q (%v)", name, content, err)
		}
	}
}
