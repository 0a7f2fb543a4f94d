package scenario

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/clitest"
	"sallyport.dev/sallyport/test/testenv"
)

// FormatApproverBinding returns the manifest of a RoleBinding that gives user the chart's approver role.
func FormatApproverBinding(user string) string {
	return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %q},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sallyport-approver},
  subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: %q}]}`, "approver-"+strings.ReplaceAll(user, ":", "-"), user)
}

// WaitForPendingInvocation returns an invocation in namespace once it is pending approval and its arguments contain
// substring.
func WaitForPendingInvocation(ctx context.Context, cluster *testenv.Cluster, namespace, substring string) (*v1alpha1.ToolInvocation, error) {
	var found *v1alpha1.ToolInvocation
	err := testenv.PollWithTimeout(ctx, func() error {
		var list v1alpha1.ToolInvocationList
		if err := cluster.List(ctx, &list, client.InNamespace(namespace)); err != nil {
			return err
		}
		i := slices.IndexFunc(list.Items, func(call v1alpha1.ToolInvocation) bool {
			return call.Status.Phase == v1alpha1.PhasePendingApproval && bytes.Contains(call.Spec.RawArguments(), []byte(substring))
		})
		if i < 0 {
			return fmt.Errorf("none of %d invocations is pending with %q in its arguments", len(list.Items), substring)
		}
		found = &list.Items[i]
		return nil
	})
	return found, err
}

// WaitForTerminalPhase reads invocation again until its phase is terminal.
func WaitForTerminalPhase(ctx context.Context, cluster *testenv.Cluster, invocation *v1alpha1.ToolInvocation) error {
	return testenv.PollWithTimeout(ctx, func() error {
		err := cluster.Get(ctx, client.ObjectKeyFromObject(invocation), invocation)
		if err == nil && !invocation.Status.Phase.IsTerminal() {
			err = fmt.Errorf("invocation %s is in phase %q", invocation.Name, invocation.Status.Phase)
		}
		return err
	})
}

// NewApproval returns a ToolApproval with verdict for the digest in the status of invocation.
func NewApproval(invocation *v1alpha1.ToolInvocation, verdict v1alpha1.ApprovalVerdict) *v1alpha1.ToolApproval {
	return &v1alpha1.ToolApproval{
		ObjectMeta: metav1.ObjectMeta{Namespace: invocation.Namespace, GenerateName: "verdict-"},
		Spec:       v1alpha1.ToolApprovalSpec{InvocationRef: v1alpha1.LocalRef{Name: invocation.Name}, Digest: invocation.Status.Digest, Verdict: verdict},
	}
}

// CreateAs creates object while impersonating user.
func CreateAs(ctx context.Context, cluster *testenv.Cluster, user string, object client.Object) error {
	impersonated, err := cluster.ImpersonateUser(user)
	if err != nil {
		return err
	}
	return impersonated.Create(ctx, object)
}

// ApproveWithCLI runs `sallyport approve` as user, confirms the prompt, and returns the standard output.
func ApproveWithCLI(ctx context.Context, user string, invocation *v1alpha1.ToolInvocation) (string, error) {
	result := clitest.NewAdmin(invocation.Namespace).ImpersonateUser(user).Run(ctx, "y\n", "approve", invocation.Name)
	if result.ExitCode != 0 {
		return "", fmt.Errorf("sallyport approve exited with code %d: %s%s", result.ExitCode, result.Stdout, result.Stderr)
	}
	return result.Stdout, nil
}
