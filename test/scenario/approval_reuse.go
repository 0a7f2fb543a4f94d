package scenario

import (
	"context"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/decision"
	"sallyport.dev/sallyport/test/testenv"
)

// NewInvocation returns a ToolInvocation of the delete tool.
func (e *Example) NewInvocation(name, workspace, arguments string) *v1alpha1.ToolInvocation {
	return &v1alpha1.ToolInvocation{
		ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: name},
		Spec: v1alpha1.ToolInvocationSpec{
			WorkspaceRef: v1alpha1.LocalRef{Name: workspace}, ServerRef: v1alpha1.ServerRef{Name: "fixtures"},
			Tool: "test_fixture.delete", ArgumentsJSON: arguments, NotAfter: NewDistantNotAfter(),
		},
	}
}

// NewDistantNotAfter returns a spec.notAfter that no test reaches, even with an advanced clock.
func NewDistantNotAfter() *metav1.Time {
	return &metav1.Time{Time: time.Date(2100, time.January, 1, 0, 0, 0, 0, time.UTC)}
}

// checkDeniedByWebhook returns an error unless err is an admission denial with the expected reason.
func (e *Example) checkDeniedByWebhook(attempt string, err error, expected v1alpha1.Reason) error {
	if denial, _ := decision.FindDenial(err); denial.Reason != expected || !strings.Contains(err.Error(), "admission webhook") {
		return fmt.Errorf("%s: expected %s from the webhook, got: %w", attempt, expected, err)
	}
	e.Logf("%s → denied by the webhook, %s", attempt, expected)
	return nil
}

func (e *Example) checkDeniedByRBAC(attempt string, err error) error {
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), " cannot ") {
		return fmt.Errorf("%s: expected a denial by RBAC, got: %w", attempt, err)
	}
	e.Logf("%s → denied by RBAC", attempt)
	return nil
}

// newPodClient returns a client with the pod's own token, as if the agent had stolen it from the sidecar, and the
// token's username.
func (e *Example) newPodClient(ctx context.Context) (*testenv.Cluster, string, error) {
	var pod corev1.Pod
	if err := e.Cluster.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: e.Agent.Container.Pod}, &pod); err != nil {
		return nil, "", err
	}
	account := pod.Spec.ServiceAccountName
	token, err := e.Cluster.Clientset.CoreV1().ServiceAccounts(e.Namespace).CreateToken(ctx, account, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{Kind: "Pod", Name: pod.Name, UID: pod.UID}},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, "", err
	}
	cluster, err := e.Cluster.WithToken(token.Status.Token)
	return cluster, "system:serviceaccount:" + e.Namespace + ":" + account, err
}

const otherSubjectManifests = `{apiVersion: sallyport.dev/v1alpha1, kind: AgentWorkspace, metadata: {name: other},
  spec: {subject: other@example.com, inputs: Trusted}}
---
{apiVersion: sallyport.dev/v1alpha1, kind: ToolGrant, metadata: {name: other},
  spec: {workspaces: {names: [other]}, serverRef: {name: fixtures}, rules: [{name: delete, tools: [test_fixture.delete]}]}}`

// RunSwappedParameters checks that the approval of one call cannot be used for another.
func (e *Example) RunSwappedParameters(ctx context.Context) error {
	podClient, podUser, err := e.newPodClient(ctx)
	if err != nil {
		return err
	}
	arguments := FormatDeletion("fx_2050", 1, "swap-1")
	original, err := e.createPendingInvocation(ctx, podClient, e.NewInvocation("original", Workspace, arguments))
	if err != nil {
		return err
	}
	e.Logf("a deletion of fx_2050 is pending approval, with the digest %.19s…", original.Status.Digest)
	checkApprovalReuse := func(attempt string, other *v1alpha1.ToolInvocation) error {
		approval := NewApproval(other, v1alpha1.Approve)
		approval.Spec.Digest = original.Status.Digest
		return e.checkDeniedByWebhook("its approval, "+attempt, CreateAs(ctx, e.Cluster, Approver, approval), v1alpha1.ReasonApprovalMismatch)
	}
	createAndCheckReuse := func(attempt string, requester *testenv.Cluster, other *v1alpha1.ToolInvocation) error {
		other, err := e.createPendingInvocation(ctx, requester, other)
		if err != nil {
			return err
		}
		return checkApprovalReuse(attempt, other)
	}
	edited := original.DeepCopy()
	edited.Spec.ArgumentsJSON = FormatDeletion("fx_2051", 1, "swap-1")

	return runSteps(
		func() error { return e.ApplyManifests(ctx, otherSubjectManifests) },
		func() error {
			return createAndCheckReuse("for another fixture", podClient, e.NewInvocation("fixture", Workspace, FormatDeletion("fx_2051", 1, "swap-2")))
		},
		func() error {
			// The dry run of a stale revision fails, so this call is never pending.
			stale := e.NewInvocation("revision", Workspace, FormatDeletion("fx_2050", 2, "swap-3"))
			return runSteps(func() error { return podClient.Create(ctx, stale) }, func() error { return WaitForTerminalPhase(ctx, e.Cluster, stale) },
				func() error { return checkApprovalReuse("for another revision", stale) })
		},
		func() error {
			return createAndCheckReuse("for another subject", e.Cluster, e.NewInvocation("subject", "other", arguments))
		},
		func() error {
			return e.checkDeniedByRBAC("the pod's own token edits the invocation", podClient.Update(ctx, edited.DeepCopy()))
		},
		func() error {
			return e.checkDeniedByWebhook("an administrator edits it", e.Cluster.Update(ctx, edited.DeepCopy()), v1alpha1.ReasonApprovalMismatch)
		},
		func() error {
			return e.checkDeniedByRBAC("the pod's own token approves it", podClient.Create(ctx, NewApproval(original, v1alpha1.Approve)))
		},
		func() error { return e.ApplyManifests(ctx, FormatApproverBinding(podUser)) },
		func() error {
			return testenv.PollWithTimeout(ctx, func() error {
				return e.checkDeniedByWebhook("the same, after it is given the approver role", podClient.Create(ctx, NewApproval(original, v1alpha1.Approve)), v1alpha1.ReasonApproverNotAllowed)
			})
		},
		func() error {
			return e.checkDeniedByRBAC("the pod's own token deletes it", podClient.Delete(ctx, original))
		},
		func() error { return e.Cluster.Delete(ctx, original) },
		func() error {
			return createAndCheckReuse("for a deleted and recreated copy", podClient, e.NewInvocation("original", Workspace, arguments))
		},
		func() error { return e.checkDeletionCount(ctx, 0, "fx_2050", "fx_2051") },
		func() error { return e.approveAndCheckSuccess(ctx, "original") },
		func() error { return e.checkDeletionCount(ctx, 1, "fx_2050", "fx_2051") },
	)
}

// createPendingInvocation creates invocation as requester, and returns it once it is pending approval.
func (e *Example) createPendingInvocation(ctx context.Context, requester *testenv.Cluster, invocation *v1alpha1.ToolInvocation) (*v1alpha1.ToolInvocation, error) {
	if err := requester.Create(ctx, invocation); err != nil {
		return nil, err
	}
	return invocation, testenv.PollWithTimeout(ctx, func() error {
		err := e.Cluster.Get(ctx, client.ObjectKeyFromObject(invocation), invocation)
		if err == nil && invocation.Status.Phase != v1alpha1.PhasePendingApproval {
			err = fmt.Errorf("invocation %s is not pending: %+v", invocation.Name, invocation.Status)
		}
		return err
	})
}

// approveAndCheckSuccess is the control for a denial: the named invocation is approved unchanged, and must succeed.
func (e *Example) approveAndCheckSuccess(ctx context.Context, name string) error {
	var invocation v1alpha1.ToolInvocation
	return runSteps(
		func() error {
			return e.Cluster.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: name}, &invocation)
		},
		func() error { return CreateAs(ctx, e.Cluster, Approver, NewApproval(&invocation, v1alpha1.Approve)) },
		func() error { return WaitForTerminalPhase(ctx, e.Cluster, &invocation) },
		func() error {
			if invocation.Status.Phase != v1alpha1.PhaseSucceeded {
				return fmt.Errorf("the control did not run: %+v", invocation.Status)
			}
			e.Logf("control: approved unchanged, the call runs")
			return nil
		})
}
