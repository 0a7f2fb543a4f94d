// Package install changes Sallyport's Helm release on the development cluster for one test, and restores it.
package install

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sallyport.dev/sallyport/test/clitest"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

// RunTool runs program, which is helm or kubectl, against the development cluster, and returns its standard output. It
// also works in a cleanup function.
func RunTool(t testing.TB, program string, args ...string) []byte {
	t.Helper()
	var stderr strings.Builder
	args = append([]string{"--kubeconfig", testenv.KubeconfigPath()}, args...)
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), testenv.ResolvePath("bin", program), args...)
	cmd.Dir, cmd.Stderr = testenv.ResolvePath(), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s%s", program, strings.Join(args[2:], " "), err, out, &stderr)
	}
	return out
}

// RunCLI runs sallyport against the development cluster, and returns its standard output followed by its standard
// error.
func RunCLI(t testing.TB, args ...string) (output string, exitCode int) {
	t.Helper()
	result := clitest.User{"--kubeconfig", testenv.KubeconfigPath()}.Run(context.WithoutCancel(t.Context()), "", args...)
	return result.Stdout + result.Stderr, result.ExitCode
}

// Release is the chart as `make deploy` installed it.
type Release struct{ valuesFile string }

// SnapshotRelease saves the values of the release, and reinstalls it with them when t ends, so t may change or
// uninstall it.
func SnapshotRelease(t testing.TB) Release {
	t.Helper()
	testenv.RequirePrerequisites(t, testenv.CheckDevCluster)
	r := Release{filepath.Join(t.TempDir(), "values.yaml")}
	values := RunTool(t, "helm", "get", "values", "sallyport", "--namespace", scenario.OperatorNamespace, "--output=yaml")
	testenv.RequireNoError(t, os.WriteFile(r.valuesFile, values, 0o600))
	t.Cleanup(func() { r.Upgrade(t) })
	return r
}

// Upgrade installs or upgrades the release with further flags, and waits until every pod has been replaced.
func (r Release) Upgrade(t testing.TB, flags ...string) {
	t.Helper()
	RunTool(t, "helm", append([]string{
		"upgrade", "--install", "sallyport", "charts/sallyport", "--namespace", scenario.OperatorNamespace,
		"--create-namespace", "--values", r.valuesFile, "--wait", "--force-conflicts",
	}, flags...)...)
	WaitForRollout(t)
}

// Purge uninstalls the release, and also deletes the CRDs, the certificates and the audit log.
func (Release) Purge(t testing.TB) {
	t.Helper()
	RunTool(t, "helm", "uninstall", "sallyport", "--namespace", scenario.OperatorNamespace, "--wait")
	timeout := fmt.Sprint("--timeout=", 2*testenv.Timeout)
	RunTool(t, "kubectl", "delete", "namespace", scenario.OperatorNamespace, timeout)
	RunTool(t, "kubectl", "delete", "--kustomize=config/crd", timeout)
}

// WaitForRollout waits until the manager and the gateway have rolled out.
func WaitForRollout(t testing.TB) {
	t.Helper()
	RunTool(t, "kubectl", "rollout", "status", "deployment/sallyport-manager", "statefulset/sallyport-gateway",
		"--namespace", scenario.OperatorNamespace, fmt.Sprint("--timeout=", 2*testenv.Timeout))
}
