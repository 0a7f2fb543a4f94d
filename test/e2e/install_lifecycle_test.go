package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/test/install"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

// This test uninstalls and reinstalls the operator, so it does not run in parallel with other tests.
func TestHelmAndKustomizeInstallAndUninstallCleanly(t *testing.T) {
	install.SnapshotRelease(t)
	f, ctx := testenv.NewFixture(t), t.Context()
	example := scenario.MustDeploy(f)
	testenv.RequireNoError(t, example.RunDryRun(ctx))

	install.RunTool(t, "helm", "uninstall", "sallyport", "--namespace", scenario.OperatorNamespace, "--wait")
	expectUninstalled(t, f.Namespace)

	t.Cleanup(func() {
		// Helm does not adopt objects that a failed test has left from the kustomize install.
		install.RunCLI(t, "uninstall", "--yes")
		install.RunTool(t, "kubectl", "label", "namespace", scenario.OperatorNamespace, "pod-security.kubernetes.io/enforce-")
	})
	install.RunTool(t, "kubectl", "apply", "-k", "config/default")
	install.WaitForRollout(t)
	install.RunTool(t, "kubectl", "rollout", "status", "daemonset/sallyport-node-agent", "--namespace", scenario.OperatorNamespace)
	agent, err := scenario.WaitForAgent(ctx, f.Cluster, f.Namespace, scenario.Workspace)
	testenv.RequireNoError(t, err)
	example.Agent = agent
	testenv.WaitUntil(t, func() error { return example.RunDryRun(ctx) })
	install.RunTool(t, "kubectl", "diff", "-k", "config/default") // It fails if applying again would change anything.

	if output, exitCode := install.RunCLI(t, "uninstall"); exitCode == 0 || !strings.Contains(output, "--yes") {
		t.Fatalf("without --yes, the exit code is %d: %s", exitCode, output)
	}
	if output, exitCode := install.RunCLI(t, "doctor"); exitCode != 0 {
		t.Fatalf("doctor reports a problem in a new installation:\n%s", output)
	}
	if output, exitCode := install.RunCLI(t, "uninstall", "--yes"); exitCode != 0 {
		t.Fatal(output)
	}
	expectUninstalled(t, f.Namespace)
	if output, exitCode := install.RunCLI(t, "doctor"); exitCode != 1 || !strings.Contains(output, "a call without a grant was admitted") {
		t.Errorf("with no operator, the exit code of doctor is %d:\n%s", exitCode, output)
	}

	testenv.RequireNoError(t, f.DeleteNamespace(ctx, f.Namespace))
	testenv.WaitUntil(t, func() error {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}}
		if err := f.Get(ctx, client.ObjectKeyFromObject(namespace), namespace); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the namespace still exists: %v", namespace.Status.Conditions)
		}
		return nil
	})
}

func expectUninstalled(t *testing.T, namespace string) {
	t.Helper()
	getObjects := func(args ...string) string {
		return string(install.RunTool(t, "kubectl", append([]string{"get"}, args...)...))
	}
	const operatorResources = "deployments,statefulsets,daemonsets,priorityclasses,clusterroles,clusterrolebindings,rolebindings,mutatingwebhookconfigurations," +
		"validatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings"
	testenv.WaitUntil(t, func() error {
		remaining := getObjects(operatorResources, "-A", "-o=name", "-l=app.kubernetes.io/name=sallyport") + getObjects("pods", "-A", "-o=name", "-l="+sandbox.ManagedLabel) +
			getObjects("rolebindings", "-A", "-o=name", "--field-selector=metadata.name=sallyport-gateway-secrets")
		if remaining != "" {
			return fmt.Errorf("these objects still exist:\n%s", remaining)
		}
		return nil
	})
	kept := getObjects("agentworkspaces,toolgrants,networkpolicies", "-n", namespace, "-o=jsonpath={range .items[*]}{.kind}{.metadata.finalizers} {end}")
	if kept != "AgentWorkspace ToolGrant NetworkPolicy " {
		t.Errorf("the user's objects and the NetworkPolicy should remain, with no finalizers; got %s", kept)
	}
	getObjects("persistentvolumeclaim/audit-sallyport-gateway-0", "-n", scenario.OperatorNamespace)
}
