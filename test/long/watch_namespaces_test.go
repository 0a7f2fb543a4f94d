package long

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/test/install"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

func TestOperatorServesOnlyWatchedNamespaces(t *testing.T) {
	cluster, ctx := testenv.MustConnect(t), t.Context()
	watched, alsoWatched, unwatched := cluster.CreateTestNamespace(t), cluster.CreateTestNamespace(t), cluster.CreateTestNamespace(t)
	install.SnapshotRelease(t).Upgrade(t, "--set=watchNamespaces={"+watched+","+alsoWatched+"}")

	example, err := scenario.Deploy(ctx, cluster, watched, t.Logf)
	testenv.RequireNoError(t, err)
	testenv.RequireNoError(t, example.RunApprovedDeletion(ctx))

	const workspace = `{apiVersion: sallyport.dev/v1alpha1, kind: AgentWorkspace, metadata: {name: ci}, spec: {subject: ada@example.com}}`
	cluster.MustApply(t, alsoWatched, workspace)
	if err := cluster.ApplyYAML(ctx, unwatched, workspace); err == nil || !strings.Contains(err.Error(), "add it to the chart's watchNamespaces") {
		t.Errorf("applying a workspace in an unwatched namespace returned the error %v, expected a rejection", err)
	}

	manager, err := cluster.ImpersonateUser("system:serviceaccount:" + scenario.OperatorNamespace + ":sallyport-manager")
	testenv.RequireNoError(t, err)
	testenv.RequireNoError(t, manager.List(ctx, &corev1.SecretList{}, client.InNamespace(watched)))
	if err := manager.List(ctx, &corev1.SecretList{}, client.InNamespace(unwatched)); !apierrors.IsForbidden(err) {
		t.Errorf("listing the Secrets of an unwatched namespace as the manager returned the error %v, expected Forbidden", err)
	}
}
