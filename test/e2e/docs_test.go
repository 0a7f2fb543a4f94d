package e2e

import (
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

func TestExamplesOfAGrantAPolicyACallAndItsApprovalWorkTogether(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	example := scenario.MustDeploy(f)
	readFirstExample := func(kind string) string {
		page, err := os.ReadFile(testenv.ResolvePath("docs/kinds", kind+".md"))
		testenv.RequireNoError(t, err)
		_, manifest, _ := strings.Cut(string(page), "```yaml\n")
		manifest, _, _ = strings.Cut(manifest, "```")
		return manifest
	}
	// As written, the policy would also apply to the namespaces of other tests.
	policy := strings.Replace(readFirstExample("agentpolicy"), "spec:\n", "spec:\n  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: "+f.Namespace+"}}\n", 1)
	testenv.RequireNoError(t, example.ApplyManifests(t.Context(), readFirstExample("toolgrant"), policy, readFirstExample("toolinvocation")))
	defer func() {
		applied := &v1alpha1.AgentPolicy{}
		applied.Name = "guardrails"
		testenv.RequireNoError(t, f.Delete(t.Context(), applied))
	}()

	invocation, err := scenario.WaitForPendingInvocation(t.Context(), f.Cluster, f.Namespace, "fx_2048")
	testenv.RequireNoError(t, err)
	var approval v1alpha1.ToolApproval
	testenv.RequireNoError(t, yaml.UnmarshalStrict([]byte(readFirstExample("toolapproval")), &approval))
	approval.Namespace, approval.Spec.Digest = f.Namespace, invocation.Status.Digest
	testenv.RequireNoError(t, scenario.CreateAs(t.Context(), f.Cluster, scenario.Approver, &approval))
	testenv.RequireNoError(t, scenario.WaitForTerminalPhase(t.Context(), f.Cluster, invocation))
	if invocation.Status.Phase != v1alpha1.PhaseSucceeded {
		t.Fatalf("the call ended with %+v", invocation.Status)
	}
	testenv.RequireNoError(t, example.ApplyManifests(t.Context(), readFirstExample("toolserver")))
}
