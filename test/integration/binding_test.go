package integration

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/decision"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

func TestApprovalIsBoundToOneInvocation(t *testing.T) {
	f := newFixtureWithGateways(t, "")
	f.createInvocation(f.newInvocation("to-bob", "send", `{"to":"bob"}`))
	f.createInvocation(f.newInvocation("to-eve", "send", `{"to":"eve"}`))
	approved, other := f.waitForPending("bob"), f.waitForPending("eve")

	swapped := scenario.NewApproval(other, v1alpha1.Approve)
	swapped.Spec.Digest = approved.Status.Digest
	f.expectDenial(f.ImpersonateUser(scenario.Approver).Create(t.Context(), swapped), v1alpha1.ReasonApprovalMismatch, "spec.digest does not match invocation to-eve")
	edited := approved.DeepCopy()
	edited.Spec.ArgumentsJSON = other.Spec.ArgumentsJSON
	f.expectDenial(f.Update(t.Context(), edited), v1alpha1.ReasonApprovalMismatch, "cannot be changed")

	f.approveInvocation(approved)
	f.expectFinalStatus(approved, v1alpha1.PhaseSucceeded, completed)
	if sent := fmt.Sprint(f.toolServer.getCalls("send")); sent != `[{"to":"bob"}]` {
		t.Errorf("the server got %s, expected only the approved arguments", sent)
	}
}

func TestRBACDoesNotLetAPodApproveOrInvokeAnotherWorkspace(t *testing.T) {
	f := newFixtureWithGateways(t, "")
	pod := f.newPodAPIClient()
	account := "system:serviceaccount:" + f.Namespace + ":" + f.getWorkspace().Status.Identity.ServiceAccountName
	f.MustApply(testenv.FormatManifest("AgentWorkspace", "other", "{inputs: Trusted}"), strings.Replace(formatGrant(""), "[agent]", "[agent, other]", 1),
		formatRole(fmt.Sprintf("%q", account), `{apiGroups: [sallyport.dev], resources: ["*"], verbs: ["*"]}`))
	testenv.WaitUntil(t, func() error { return pod.List(t.Context(), &v1alpha1.ToolGrantList{}, client.InNamespace(f.Namespace)) })

	testenv.RequireNoError(t, pod.Create(t.Context(), f.newInvocation("own", "write", `{}`)))
	foreign := f.newInvocation("foreign", "send", `{"to":"bob"}`)
	foreign.Spec.WorkspaceRef.Name = "other"
	f.expectDenial(pod.Create(t.Context(), foreign.DeepCopy()), v1alpha1.ReasonContextMismatch, "is not the pod of workspace")
	f.createInvocation(foreign)

	pending := f.waitForPending("bob")
	f.expectDenial(pod.Create(t.Context(), scenario.NewApproval(pending, v1alpha1.Approve)), v1alpha1.ReasonApproverNotAllowed, "is a workspace")
	f.approveInvocation(pending)
}

func TestGatewayAndWebhookMakeTheSameDecisions(t *testing.T) {
	f := newFixture(t, `where: [{argument: /n, schema: {type: integer, maximum: 9}}], limits: {maxWrites: 0}`)
	testenv.RequireNoError(t, f.applyPolicy("Calls", `deny contains "denied" if 1 / input.call.arguments.n == 1`))
	f.addReplica()
	for _, c := range []struct {
		name, tool, arguments string
		expected              v1alpha1.Reason
	}{
		{"allowed", "read", `{"n":2}`, completed},
		{"duplicate key", "read", `{"n":2,"N":3}`, v1alpha1.ReasonUnexpectedArguments},
		{"invalid dry run argument", "delete", `{"dry":"no"}`, v1alpha1.ReasonInvalidArgumentValue},
		{"constraint not met", "read", `{"n":10}`, v1alpha1.ReasonArgumentNotAllowed},
		{"write limit", "write", `{"n":2}`, v1alpha1.ReasonLimitExceeded},
		{"policy denial", "read", `{"n":1}`, v1alpha1.ReasonPolicyDenied},
		{"policy error", "read", `{"n":0}`, v1alpha1.ReasonPolicyUnavailable},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := f.forSubtest(t)
			reply := f.callTool(0, c.tool, c.arguments)
			f.expectReply(reply, c.expected, "")
			// The webhook's cache may not have the policy yet.
			testenv.WaitUntil(t, func() error {
				err := f.Create(t.Context(), f.newInvocation("dry-run", c.tool, c.arguments), client.DryRunAll)
				if denial, isDenied := decision.FindDenial(err); isDenied && denial.String() == reply.Text() || err == nil && c.expected == completed {
					return nil
				}
				return fmt.Errorf("the gateway returned %s, and the webhook %w", reply.Text(), err)
			})
		})
	}
}
