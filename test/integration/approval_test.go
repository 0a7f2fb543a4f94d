package integration

import (
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

// deleteArguments make a call of delete that is not a dry run.
const deleteArguments = `{"account":7,"dry":false}`

func TestPendingCallIsJoinedOnAnotherReplica(t *testing.T) {
	f := newFixtureWithGateways(t, "")
	waitForFirst := f.startCall(0, "delete", deleteArguments)
	invocation := f.waitForPending("account")
	// A replica that shuts down stops waiting for the approval, as any replica does after 45 seconds.
	f.replicas[0].stop()
	f.expectReply(waitForFirst(), v1alpha1.ReasonApprovalRequired, "Retry with the same arguments")

	waitForRepeat := f.startCall(1, "delete", `{"dry":false, "account":7.0}`)
	f.approveInvocation(invocation)
	reply := waitForRepeat()
	if f.expectReply(reply, completed, ""); reply.Meta.Call.Invocation != invocation.Name {
		t.Errorf("the repeat has the invocation %s, expected %s", reply.Meta.Call.Invocation, invocation.Name)
	}
	f.expectRunCount("delete", 1)
}

func TestApprovedCallStopsIfAnythingChangedSince(t *testing.T) {
	for name, c := range map[string]struct {
		applyChange func(*fixture)
		phase       v1alpha1.InvocationPhase
		reason      v1alpha1.Reason
		message     string
	}{
		"nothing": {func(*fixture) {}, v1alpha1.PhaseSucceeded, completed, ""},
		"the preview": {func(f *fixture) { f.toolServer.setResponse(`{"rows":8421}`, false) },
			v1alpha1.PhaseDenied, v1alpha1.ReasonApprovalMismatch, "/rows of the preview has changed"},
		"the contract": {func(f *fixture) {
			f.MustApply(strings.Replace(toolServerManifest, "port: 8080}", "port: 8080}, path: /other", 1))
		},
			v1alpha1.PhaseDenied, v1alpha1.ReasonCurrentAuthorityChanged, "has changed since it was approved"},
		"the grant": {func(f *fixture) { f.MustApply(formatGrant(`where: [{argument: /account, absent: true}]`)) },
			v1alpha1.PhaseDenied, v1alpha1.ReasonCurrentAuthorityChanged, "ARGUMENT_NOT_ALLOWED"},
		"the grant, during the second dry run": {func(f *fixture) {
			f.toolServer.setHandler(func(string) (string, bool) {
				_ = f.DeleteAllOf(f.T.Context(), &v1alpha1.ToolGrant{}, client.InNamespace(f.Namespace))
				return `{"rows":1}`, false
			})
		}, v1alpha1.PhaseDenied, v1alpha1.ReasonCurrentAuthorityChanged, "TOOL_NOT_ALLOWED"},
		"the approver's role": {func(f *fixture) {
			binding := &rbacv1.RoleBinding{}
			binding.Namespace, binding.Name = f.Namespace, "approver-"+scenario.Approver
			testenv.RequireNoError(f.T, f.Delete(f.T.Context(), binding))
		}, v1alpha1.PhaseDenied, v1alpha1.ReasonApproverNotAllowed, "no longer has the verb approve"},
		"the time, during the second dry run": {func(f *fixture) {
			f.toolServer.setHandler(func(string) (string, bool) {
				f.Clock.Advance(2 * time.Hour)
				return `{"rows":1}`, false
			})
		}, v1alpha1.PhaseExpired, v1alpha1.ReasonCallExpired, "its notAfter"},
		"its deletion, which a finalizer delays": {func(f *fixture) {
			testenv.RequireNoError(f.T, f.Delete(f.T.Context(), f.newInvocation("delete", "", "")))
		},
			v1alpha1.PhaseExpired, v1alpha1.ReasonCallExpired, "was deleted"},
		"the time": {func(f *fixture) { f.Clock.Advance(11 * time.Minute) }, v1alpha1.PhaseExpired, v1alpha1.ReasonCallExpired, "approval expired"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "")
			f.addReplica()
			invocation := f.newInvocation("delete", "delete", deleteArguments)
			invocation.Finalizers, invocation.Spec.NotAfter = []string{"example.com/archive"}, &metav1.Time{Time: time.Now().Add(time.Hour)}
			f.createInvocation(invocation)
			invocation = f.waitForPending("account")
			f.replicas[0].stop()
			f.approveInvocation(invocation)
			c.applyChange(f)
			f.addReplica()
			f.expectFinalStatus(invocation, c.phase, c.reason)
			if ran := len(f.toolServer.getCalls("delete")) > 0; !strings.Contains(invocation.Status.Message, c.message) || ran != (c.reason == completed) {
				t.Errorf("ran = %t and message = %q, expected %t and %q", ran, invocation.Status.Message, c.reason == completed, c.message)
			}
		})
	}
}

func TestRevocationStopsAnApprovedCallBeforeAnyWatchShowsIt(t *testing.T) {
	f := newFixtureWithGateways(t, "")
	f.createInvocation(f.newInvocation("send", "send", `{"to":"bob"}`))
	invocation := f.waitForPending("bob")
	f.APIFaults.DropWatchEvents("toolgrants")
	testenv.RequireNoError(t, f.DeleteAllOf(t.Context(), &v1alpha1.ToolGrant{}, client.InNamespace(f.Namespace)))
	f.approveInvocation(invocation)
	f.expectFinalStatus(invocation, v1alpha1.PhaseDenied, v1alpha1.ReasonCurrentAuthorityChanged)
	f.expectRunCount("send", 0)
	// Control: a read is evaluated against the cache, which still has the grant.
	f.expectReply(f.callTool(0, "read", `{}`), completed, "")
}

func TestUncachedGrantWaivesApproval(t *testing.T) {
	f := newFixtureWithGateways(t, "")
	f.APIFaults.DropWatchEvents("toolgrants")
	f.MustApply(strings.Replace(formatGrant("approval: {mode: Never}, where: [{argument: /to, schema: {type: string, const: bob}}]"), "metadata: {name: fake}", "metadata: {name: no-approval}", 1))
	f.expectFinalStatus(f.createInvocation(f.newInvocation("send", "send", `{"to":"bob"}`)), v1alpha1.PhaseSucceeded, completed)
}

func TestUnapprovedCallExpires(t *testing.T) {
	f := newFixtureWithGateways(t, "approval: {timeout: 5m}")
	waitForReply := f.startCall(0, "send", `{"to":"bob"}`)
	invocation := f.waitForPending("bob")
	f.advanceClock(6*time.Minute, invocation)
	f.expectReply(waitForReply(), v1alpha1.ReasonCallExpired, "not approved before the approval timeout")
	f.expectDenial(f.ImpersonateUser(scenario.Approver).Create(t.Context(), scenario.NewApproval(invocation, v1alpha1.Approve)), v1alpha1.ReasonApprovalMismatch, "not waiting")
	f.expectRunCount("send", 0)
}

func TestFailedDryRunRequestsNoApproval(t *testing.T) {
	f := newFixtureWithGateways(t, "")
	f.toolServer.setResponse(`{"error":"stale revision"}`, true)
	f.expectReply(f.callTool(0, "delete", deleteArguments), v1alpha1.ReasonToolError, "The call itself did not run")
	f.expectRunCount("delete", 0)
}

func TestOversizedPreviewRequestsNoApproval(t *testing.T) {
	f := newFixtureWithGateways(t, "")
	setPreviewSize := func(kib int) { f.toolServer.setResponse(`{"ids":"`+strings.Repeat("x", kib<<10)+`"}`, false) }
	setPreviewSize(256)
	f.expectReply(f.callTool(0, "delete", deleteArguments), v1alpha1.ReasonOutputWithheld, "exceeds the preview limit")
	setPreviewSize(255)
	f.createInvocation(f.newInvocation("delete", "delete", deleteArguments))
	f.waitForPending("account")
	f.expectRunCount("delete", 0)
}

func TestOnlyAnotherUserWithTheVerbCanApprove(t *testing.T) {
	f := newFixtureWithGateways(t, "")
	f.MustApply(scenario.FormatApproverBinding("requester"),
		formatRole("requester", `{apiGroups: [sallyport.dev], resources: [agentworkspaces, toolinvocations], verbs: [invoke, create]}`),
		formatRole("bystander", `{apiGroups: [sallyport.dev], resources: [toolapprovals], verbs: [create]}`))
	testenv.WaitUntil(t, func() error {
		return f.ImpersonateUser("requester").Create(t.Context(), f.newInvocation("send", "send", `{"to":"bob"}`))
	})
	invocation := f.waitForPending("bob")
	for user, message := range map[string]string{"requester": "requested this call", "bystander": "needs the verb approve on toolgrants/fake"} {
		t.Run(user, func(t *testing.T) {
			f := f.forSubtest(t)
			f.expectDenial(f.ImpersonateUser(user).Create(t.Context(), scenario.NewApproval(invocation, v1alpha1.Approve)), v1alpha1.ReasonApproverNotAllowed, message)
		})
	}
	forged := scenario.NewApproval(invocation, v1alpha1.Approve)
	forged.Spec.Stamp = &v1alpha1.ApprovalStamp{Approver: v1alpha1.User{Username: scenario.Approver}, InvocationUID: invocation.UID}
	f.expectDenial(f.ImpersonateUser("bystander").Create(t.Context(), forged), v1alpha1.ReasonApprovalMismatch, "spec.stamp is set")

	approval := scenario.NewApproval(invocation, v1alpha1.Approve)
	testenv.RequireNoError(t, f.ImpersonateUser(scenario.Approver).Create(t.Context(), approval))
	if f.expectFinalStatus(invocation, v1alpha1.PhaseSucceeded, completed); invocation.Status.Review.DecidedBy != scenario.Approver {
		t.Errorf("decidedBy = %q, expected %q", invocation.Status.Review.DecidedBy, scenario.Approver)
	}
	approval.Spec.Verdict = v1alpha1.Reject
	if err := f.Update(t.Context(), approval); err == nil || !strings.Contains(err.Error(), "cannot be changed") {
		t.Errorf("changing an approval returned %v, expected a rejection", err)
	}

	// The old approval is still stored, under the name that this new call has.
	testenv.RequireNoError(t, f.Delete(t.Context(), invocation))
	f.createInvocation(f.newInvocation("send", "send", `{"to":"bob"}`))
	rejection := scenario.NewApproval(f.waitForPending("bob"), v1alpha1.Reject)
	testenv.RequireNoError(t, f.ImpersonateUser(scenario.Approver).Create(t.Context(), rejection))
	f.expectFinalStatus(invocation, v1alpha1.PhaseRejected, v1alpha1.ReasonApprovalRejected)
	f.expectRunCount("send", 1)
}
