package scenario

import (
	"context"
	"fmt"
	"os/exec"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/testenv"
)

// RunRevokedGrant deletes a grant between the approval of a call and its execution, and checks that the call is
// denied. It stops the gateway meanwhile, so that the call cannot run first.
func (e *Example) RunRevokedGrant(ctx context.Context) error {
	invocation, err := e.createPendingInvocation(ctx, e.Cluster, e.NewInvocation("revoked", Workspace, FormatDeletion("fx_2052", 1, "revoked-1")))
	if err != nil {
		return err
	}
	revoke := func() error {
		return runSteps(
			func() error { return CreateAs(ctx, e.Cluster, Approver, NewApproval(invocation, v1alpha1.Approve)) },
			func() error {
				return e.Cluster.Delete(ctx, &v1alpha1.ToolGrant{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: Grant}})
			})
	}
	return runSteps(
		func() error { return NewGatewayWorkload().RunWhileStopped(ctx, e.Cluster, revoke) },
		func() error { return WaitForTerminalPhase(ctx, e.Cluster, invocation) },
		func() error {
			if status := invocation.Status; status.Reason != v1alpha1.ReasonCurrentAuthorityChanged || status.Ran {
				return fmt.Errorf("the call ended with %s: %s; expected CURRENT_AUTHORITY_CHANGED before it ran", status.Reason, status.Message)
			}
			e.Logf("a deletion of fx_2052 is approved, and its grant is deleted before it runs → denied by the executor, %s", invocation.Status.Reason)
			return e.checkDeletionCount(ctx, 0, "fx_2052")
		},
		func() error { return e.applyExampleFiles(ctx, "sallyport.yaml") },
		func() error { return e.waitUntilListSucceeds(ctx) },
		func() error {
			_, err := e.createPendingInvocation(ctx, e.Cluster, e.NewInvocation("restored", Workspace, FormatDeletion("fx_2052", 1, "revoked-1")))
			return err
		},
		func() error { return e.approveAndCheckSuccess(ctx, "restored") },
	)
}

// RunUnauthorizedManifest applies a ToolInvocation that the grant does not allow with kubectl, and checks that kubectl
// prints the reason.
func (e *Example) RunUnauthorizedManifest(ctx context.Context) error {
	apply := func(fixture string, flags ...string) (string, error) {
		kubectl := exec.CommandContext(ctx, testenv.ResolvePath("bin/kubectl"),
			append([]string{"--kubeconfig", testenv.KubeconfigPath(), "-n", e.Namespace, "apply", "-f", "-"}, flags...)...)
		kubectl.Stdin = strings.NewReader(`
apiVersion: sallyport.dev/v1alpha1
kind: ToolInvocation
metadata: {name: from-git}
spec:
  workspaceRef: {name: coder}
  serverRef: {name: fixtures}
  tool: test_fixture.delete
  notAfter: "2100-01-01T00:00:00Z"
  arguments: {expected_revision: 1, fixture_id: ` + fixture + `}`)
		output, err := kubectl.CombinedOutput()
		return strings.TrimSpace(string(output)), err
	}
	const expected = `denied the request: ARGUMENT_NOT_ALLOWED: /fixture_id is "prod_7"; rule delete-test-fixtures of grant parser-fixtures needs it to match ^fx_[0-9]+$`
	var output string
	for _, dryRun := range []string{"--dry-run=server", "--dry-run=none"} {
		var err error
		if output, err = apply("prod_7", dryRun); err == nil || !strings.Contains(output, expected) {
			return fmt.Errorf("kubectl apply %s printed: %s", dryRun, output)
		}
	}
	_, denial, _ := strings.Cut(output, "admission webhook")
	e.Logf("kubectl apply of a call for prod_7 → admission webhook%s", denial)
	output, err := apply("fx_2053")
	if err != nil {
		return fmt.Errorf("the control failed: %s", output)
	}
	e.Logf("control: the same for fx_2053 → %s", output)
	return nil
}
