package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

func TestInvalidManifestIsRejectedWithItsFieldOrLine(t *testing.T) {
	f := newFixture(t, "")
	for _, c := range []struct{ name, manifest, expectedError string }{
		{"unknown field", formatGrant(`wheer: []`), ".wheer: field not declared in schema"},
		{"unknown enum value", formatGrant(`whenTainted: Maybe`), `spec.rules[0].whenTainted: Unsupported value: "Maybe"`},
		{"no approval without a constraint", formatGrant(`approval: {mode: Never}`), "approval.mode Never or whenTainted Allow needs a where"},
		{"invalid duration", formatGrant(`approval: {timeout: soon}`), "spec.rules[0].approval.timeout: Invalid value"},
		{"constraint without a matcher", formatGrant(`where: [{argument: /a}]`), "spec.rules[0].where[0]: Invalid value"},
		{"unknown schema keyword", formatGrant(`where: [{argument: /a, schema: {type: string, patern: a}}]`), "spec.rules[0].where[0].schema: Invalid value: /patern is not"},
		{"invalid output schema", strings.Replace(toolServerManifest, "{type: integer}", "{type: whole}", 1), "spec.tools[2].outputSchema: Invalid value: not a JSON Schema: at '/properties/rows/type'"},
		{"changed subject", strings.Replace(workspaceManifest, "ada@", "eve@", 1), "subject cannot be changed"},
		{"changed inputs", strings.Replace(workspaceManifest, "inputs: Trusted,", "", 1), "inputs cannot be changed"},
		{"unknown sandbox field", strings.Replace(workspaceManifest, "image: agent", "image: a, hostPID: true", 1), ".hostPID: field not declared in schema"},
	} {
		t.Run(c.name, func(t *testing.T) { expectError(t, f.ApplyYAML(c.manifest), c.expectedError) })
	}
	t.Run("invalid Rego", func(t *testing.T) {
		expectError(t, f.applyPolicy("Calls", "\ndeny contains 1 if undefined_function(1)"), "spec.rego: Invalid value: line 3: undefined function")
		testenv.RequireNoError(t, f.applyPolicy("Calls", "deny contains 1 if false"))
	})
}

func TestCallerNeedsTheVerbInvoke(t *testing.T) {
	f := newFixtureWithGateways(t, "")
	const create = `{apiGroups: [sallyport.dev], resources: [toolinvocations], verbs: [create]}`
	createAsCI := func() error {
		return f.ImpersonateUser("ci").Create(t.Context(), f.newInvocation("from-ci", "write", `{}`))
	}
	f.MustApply(formatRole("ci", create+`, {apiGroups: [sallyport.dev], resources: [agentworkspaces], resourceNames: [other], verbs: [invoke]}`))
	testenv.WaitUntil(t, func() error {
		if err := createAsCI(); err == nil || !strings.Contains(err.Error(), "CONTEXT_MISMATCH") {
			return fmt.Errorf("the call without the verb returned %w, expected CONTEXT_MISMATCH", err)
		}
		return nil
	})
	f.MustApply(formatRole("ci", create+`, {apiGroups: [sallyport.dev], resources: [agentworkspaces], resourceNames: [agent], verbs: [invoke]}`))
	testenv.WaitUntil(t, createAsCI)
	invocation := f.newInvocation("from-ci", "", "")
	if f.expectFinalStatus(invocation, v1alpha1.PhaseSucceeded, completed); invocation.Spec.Stamp.Requester.Username != "ci" {
		t.Errorf("stamp = %+v, expected the requester ci", invocation.Spec.Stamp)
	}
}

func TestCallIsNotInheritedByANewWorkspaceOfTheSameName(t *testing.T) {
	f := newFixture(t, "")
	workspaceWithoutPod := testenv.FormatManifest("AgentWorkspace", "ci", "{inputs: Trusted}")
	f.MustApply(workspaceWithoutPod, strings.Replace(formatGrant(""), "[agent]", "[ci]", 1))
	newCall := func(name string) *v1alpha1.ToolInvocation {
		invocation := f.newInvocation(name, "write", `{}`)
		invocation.Spec.WorkspaceRef.Name = "ci"
		return invocation
	}
	old := f.createInvocation(newCall("old"))
	testenv.RequireNoError(t, f.Delete(t.Context(), &v1alpha1.AgentWorkspace{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "ci"}}))
	recreated := newCall("new")
	testenv.WaitUntil(t, func() error {
		if err := f.ApplyYAML(workspaceWithoutPod); err != nil {
			return err
		}
		probe := recreated.DeepCopy()
		if err := f.Create(t.Context(), probe, client.DryRunAll); err != nil || probe.Spec.Stamp.WorkspaceUID == old.Spec.Stamp.WorkspaceUID {
			return fmt.Errorf("admission does not yet see the new workspace (%w)", err)
		}
		return f.Create(t.Context(), recreated)
	})
	f.addReplica()
	f.expectFinalStatus(old, v1alpha1.PhaseDenied, v1alpha1.ReasonCurrentAuthorityChanged)
	f.expectFinalStatus(recreated, v1alpha1.PhaseSucceeded, completed)
}

func TestDryRunIsNotExecutedWhenItsContractChanges(t *testing.T) {
	f := newFixture(t, "")
	dryRun, realCall := f.createInvocation(f.newInvocation("dry-run", "delete", `{}`)), f.createInvocation(f.newInvocation("real", "delete", deleteArguments))
	f.MustApply(strings.NewReplacer("effect: Irreversible", "effect: Write", "dryRunArgument: dry, ", "").Replace(toolServerManifest))
	f.addReplica()
	f.expectFinalStatus(dryRun, v1alpha1.PhaseDenied, v1alpha1.ReasonCurrentAuthorityChanged)
	f.expectFinalStatus(realCall, v1alpha1.PhaseSucceeded, completed)
	f.expectRunCount("delete", 1)
}

func TestInvocationKeptInGitRunsOnce(t *testing.T) {
	f := newFixtureWithGateways(t, "")
	fromGit := testenv.FormatManifest("ToolInvocation", "from-git", `{workspaceRef: {name: agent}, serverRef: {name: fake}, tool: write, arguments: {id: 9007199254740993},
  notAfter: "2100-01-01T00:00:00Z"}`)
	f.MustApply(fromGit)
	invocation := f.newInvocation("from-git", "", "")
	f.expectFinalStatus(invocation, v1alpha1.PhaseSucceeded, completed)
	if sent := f.toolServer.getCalls("write")[0]; sent != `{"id":9007199254740993}` || !meta.IsStatusConditionTrue(invocation.Status.Conditions, v1alpha1.ConditionReady) {
		t.Errorf("the server got %s and the conditions are %v, expected the exact id and Ready", sent, invocation.Status.Conditions)
	}

	replaced := invocation.DeepCopy()
	replaced.Spec.Stamp = nil
	testenv.RequireNoError(t, f.Update(t.Context(), replaced))
	restored := f.newInvocation("restored", "", "")
	restored.Spec = replaced.Spec
	f.expectDenial(f.Create(t.Context(), restored), v1alpha1.ReasonContextMismatch, "spec.stamp is set")
	replaced.Status = v1alpha1.ToolInvocationStatus{}
	expectError(t, f.Status().Update(t.Context(), replaced), "sallyport-invocation-status")

	testenv.RequireNoError(t, f.DeleteAllOf(t.Context(), &v1alpha1.ToolGrant{}, client.InNamespace(f.Namespace)))
	f.MustApply(fromGit)
	f.expectRunCount("write", 1)
}

func TestAdmissionDeniesExpiredForgedRoundedAndExcessCalls(t *testing.T) {
	f := newFixture(t, "")
	late, forgedOrigin := f.newInvocation("late", "write", `{}`), f.newInvocation("forged-origin", "write", `{}`)
	late.Spec.NotAfter = &metav1.Time{Time: time.Now().Add(-time.Minute)}
	f.expectDenial(f.Create(t.Context(), late), v1alpha1.ReasonCallExpired, "notAfter")
	forgedOrigin.Spec.Origin = &v1alpha1.Origin{CallID: "another call's", Replica: "gateway-0"}
	f.expectDenial(f.Create(t.Context(), forgedOrigin), v1alpha1.ReasonContextMismatch, "spec.origin")
	f.expectDenial(f.ApplyYAML(testenv.FormatManifest("ToolInvocation", "rounded",
		`{workspaceRef: {name: agent}, serverRef: {name: fake}, tool: write, arguments: {id: 12345678901234567890}}`)), v1alpha1.ReasonInvalidArgumentValue, "rounded")

	for i := range 100 {
		f.createInvocation(f.newInvocation(fmt.Sprint("call-", i), "send", `{}`))
	}
	testenv.WaitUntil(t, func() error {
		if err := f.Create(t.Context(), f.newInvocation("one-more", "send", `{}`), client.DryRunAll); err == nil || !strings.Contains(err.Error(), "LIMIT_EXCEEDED") {
			return fmt.Errorf("the 101st open call returned %w, expected LIMIT_EXCEEDED", err)
		}
		return nil
	})
}

func TestTaintAndCountersAreMonotonic(t *testing.T) {
	f := newFixture(t, "")
	gateway := f.ImpersonateUser(harness.GatewayUser)
	patchWorkspace := func(user *testenv.Cluster, text string) error {
		return user.Patch(t.Context(), f.getWorkspace(), client.RawPatch("application/merge-patch+json", []byte(text)))
	}
	testenv.RequireNoError(t, patchWorkspace(gateway, `{"metadata":{"annotations":{"sallyport.dev/tainted":"mail","sallyport.dev/writes":"{\"r\":2}"}}}`))
	expectError(t, patchWorkspace(f.Harness.Cluster, `{"metadata":{"annotations":{"sallyport.dev/tainted":null}}}`), "taint is permanent")
	expectError(t, patchWorkspace(f.Harness.Cluster, `{"metadata":{"annotations":{"sallyport.dev/writes":"{\"r\":1}"}}}`), "cannot decrease")
	expectError(t, patchWorkspace(f.Harness.Cluster, `{"metadata":{"annotations":{"sallyport.dev/writes":"{\"r\":2,\"s\":-9}"}}}`), "not a JSON object of counts")
	for _, change := range []string{`{"metadata":{"labels":{"team":"admins"}}}`, `{"spec":{"toolNamespaces":["other"]}}`} {
		expectError(t, patchWorkspace(gateway, change), "only a workspace's taint and counters")
		testenv.RequireNoError(t, patchWorkspace(f.Harness.Cluster, change))
	}
}

func TestAuthorNeedsAccessToReferencedObjects(t *testing.T) {
	f := newFixture(t, "")
	const write = `{apiGroups: [sallyport.dev], resources: ["*"], verbs: [create, patch]}`
	const credential = `credential: {header: {name: X-Key, secretKeyRef: {name: key, key: key}}}`
	objects := map[string]string{
		strings.Replace(toolServerManifest, "  tools:", "  "+credential+"\n  tools:", 1):                           "get on secrets/key",
		testenv.FormatManifest("AgentWorkspace", "a", "{egress: [{name: a, host: a.example, "+credential+"}]}"):    "get on secrets/key",
		testenv.FormatManifest("WorkspaceTemplate", "b", "{egress: [{name: a, host: a.example, "+credential+"}]}"): "get on secrets/key",
		testenv.FormatManifest("AgentWorkspace", "c", "{templateRef: {name: base}}"):                               "use on workspacetemplates/base",
	}
	applyAsAuthor := func(object string) error {
		return f.ImpersonateUser("author").ApplyYAML(t.Context(), f.Namespace, object)
	}
	f.MustApply(formatRole("author", write))
	testenv.WaitUntil(t, func() error { return applyAsAuthor(formatGrant("")) })
	for object, permission := range objects {
		f.expectDenial(applyAsAuthor(object), v1alpha1.ReasonContextMismatch, permission)
	}
	f.MustApply(formatRole("author", write+`, {apiGroups: ["", sallyport.dev], resources: [secrets, workspacetemplates], verbs: [get, use]}`))
	for object := range objects {
		testenv.WaitUntil(t, func() error { return applyAsAuthor(object) })
	}
}

func TestPolicyOnObjectsDoesNotBlockSuspensionDeletionOrItsOwnUpdate(t *testing.T) {
	f := newFixture(t, "")
	testenv.RequireNoError(t, f.applyPolicy("Objects", `require_approval contains sprintf("no %s", [input.object.kind]) if input.requester.username`))
	f.expectDenial(f.ApplyYAML(formatGrant("whenTainted: Deny")), v1alpha1.ReasonPolicyDenied, "no ToolGrant")
	f.expectDenial(f.ApplyYAML(strings.Replace(formatGrant(""), "{name: fake},\n", "{name: fake, annotations: {ticket: none}},\n", 1)), v1alpha1.ReasonPolicyDenied, "no ToolGrant")
	f.createInvocation(f.newInvocation("not-an-object", "write", `{}`))
	f.MustApply(strings.Replace(workspaceManifest, "spec: {", "spec: {suspend: true, ", 1))
	f.expectDenial(f.ApplyYAML(workspaceManifest), v1alpha1.ReasonPolicyDenied, "no AgentWorkspace")
	testenv.RequireNoError(t, f.DeleteAllOf(t.Context(), &v1alpha1.ToolGrant{}, client.InNamespace(f.Namespace)))
	testenv.RequireNoError(t, f.applyPolicy("Objects", `deny contains "never" if false`))
	f.MustApply(formatGrant("whenTainted: Deny"))
}

func TestGrantStatusReportsProblems(t *testing.T) {
	f := newFixture(t, "")
	for _, c := range []struct{ name, manifest, expectedPrefix string }{
		{"missing server", strings.Replace(formatGrant(""), "serverRef: {name: fake}", "serverRef: {name: missing}", 1), "False ServerNotFound"},
		{"unknown tool", strings.Replace(formatGrant(""), "[read,", "[raed,", 1), `False RuleMismatch rule all names the tool "raed"`},
		{"approval that cannot be waived", formatGrant(`approval: {mode: Never}, where: [{argument: /to, absent: true}]`), "True InForce in force; rule all says approval.mode Never, but delete (Irreversible)"},
		{"expired", strings.Replace(formatGrant(""), "spec: {", `spec: {expiresAt: "2020-01-01T00:00:00Z", `, 1), "True Expired"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f.forSubtest(t).MustApply(c.manifest)
			testenv.WaitUntil(t, func() error {
				var grant v1alpha1.ToolGrant
				err := f.Get(t.Context(), client.ObjectKey{Namespace: f.Namespace, Name: "fake"}, &grant)
				ready := meta.FindStatusCondition(grant.Status.Conditions, v1alpha1.ConditionReady)
				if ready == nil || !strings.HasPrefix(fmt.Sprint(ready.Status, " ", ready.Reason, " ", ready.Message), c.expectedPrefix) {
					return fmt.Errorf("Ready is %v, expected %s (%w)", ready, c.expectedPrefix, err)
				}
				return nil
			})
		})
	}
}
