// Package restore tests restoring a backup. It recreates the development cluster, so it is separate from the tests
// that load images into the cluster.
package restore

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/install"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

const oneOffJob = `{apiVersion: sallyport.dev/v1alpha1, kind: AgentWorkspace, metadata: {name: job},
  spec: {subject: ada@example.com, sandbox: {image: "sallyport.local/toolbox:dev", command: ["true"], restartPolicy: Never}}}`

func TestRestoredBackupRunsNothingAgainAndKeepsTaint(t *testing.T) {
	cluster, ctx := testenv.MustConnect(t), t.Context()
	namespace, err := cluster.CreateNamespace(ctx, "restore")
	testenv.RequireNoError(t, err)
	example, err := scenario.Deploy(ctx, cluster, namespace, t.Logf)
	testenv.RequireNoError(t, err)
	testenv.RequireNoError(t, example.ApplyManifests(ctx, oneOffJob))
	testenv.RequireNoError(t, example.RunApprovedDeletion(ctx))
	testenv.RequireNoError(t, cluster.Create(ctx, example.NewInvocation("waiting", scenario.Workspace, scenario.FormatDeletion("fx_2060", 1, "waiting"))))
	install.RunTool(t, "kubectl", "annotate", "-n", namespace, "agentworkspace", scenario.Workspace, v1alpha1.TaintedAnnotation+"=a web page")
	install.RunTool(t, "kubectl", "wait", "-n", namespace, "agentworkspace/job", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=90s")

	var backup unstructured.UnstructuredList
	const kinds = "secrets,serviceaccounts,configmaps,roles,rolebindings,networkpolicies,pods,services,deployments," +
		"toolservers,agentworkspaces,toolgrants,toolinvocations,toolapprovals"
	testenv.RequireNoError(t, backup.UnmarshalJSON(install.RunTool(t, "kubectl", "get", kinds, "-n", namespace, "-o=json")))

	if output, err := exec.CommandContext(ctx, "make", "-C", testenv.ResolvePath(), "-j1", "cluster-down", "deploy").CombinedOutput(); err != nil {
		t.Fatalf("failed to recreate the cluster: %v\n%s", err, output)
	}
	cluster = testenv.MustConnect(t)
	example.Cluster = cluster
	defer func() { testenv.RequireNoError(t, cluster.DeleteNamespace(ctx, namespace)) }()
	testenv.RequireNoError(t, cluster.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
	rejectedCounts := map[string]int{}
	for _, object := range backup.Items {
		if object.GetKind() == "Pod" && object.GetLabels()["app"] == "fixtures" {
			continue // Its Deployment creates a new one.
		}
		for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "generation", "ownerReferences"} {
			unstructured.RemoveNestedField(object.Object, "metadata", field)
		}
		unstructured.RemoveNestedField(object.Object, "status")
		unstructured.RemoveNestedField(object.Object, "spec", "clusterIP")
		unstructured.RemoveNestedField(object.Object, "spec", "clusterIPs")
		if err := client.IgnoreAlreadyExists(cluster.Create(ctx, &object)); err != nil {
			t.Logf("%s: %v", object.GetKind(), err)
			rejectedCounts[object.GetKind()]++
		}
	}
	if rejectedCounts["ToolInvocation"] < 2 || rejectedCounts["ToolApproval"] < 1 || rejectedCounts["Pod"] < 1 {
		t.Errorf("the rejections by kind are %v, expected at least 2 ToolInvocations, 1 ToolApproval and 1 Pod", rejectedCounts)
	}

	example.Agent, err = scenario.WaitForAgent(ctx, cluster, namespace, scenario.Workspace)
	testenv.RequireNoError(t, err)
	testenv.WaitUntil(t, func() error { return example.RunDryRun(ctx) })
	var workspace v1alpha1.AgentWorkspace
	testenv.RequireNoError(t, cluster.Get(ctx, client.ObjectKey{Namespace: namespace, Name: scenario.Workspace}, &workspace))
	if got := workspace.Annotations[v1alpha1.TaintedAnnotation]; got != "a web page" {
		t.Errorf("the taint annotation is %q, expected it to be restored", got)
	}
	testenv.WaitUntil(t, func() error {
		err := cluster.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "job"}, &workspace)
		if ready := meta.FindStatusCondition(workspace.Status.Conditions, v1alpha1.ConditionReady); ready == nil || ready.Reason != "RanBefore" {
			return errors.Join(err, fmt.Errorf("the finished job's Ready condition is %+v, expected RanBefore", ready))
		}
		return err
	})
	if deletions, err := example.ListDeletions(ctx); err != nil || len(deletions) > 0 {
		t.Errorf("the restored server received the deletions %s (%v)", strings.Join(deletions, ", "), err)
	}
}
