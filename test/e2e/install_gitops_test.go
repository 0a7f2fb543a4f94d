package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fluxcd/cli-utils/pkg/kstatus/polling"
	"github.com/fluxcd/pkg/ssa"
	"github.com/fluxcd/pkg/ssa/normalize"
	ssautils "github.com/fluxcd/pkg/ssa/utils"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

// fluxKustomization applies one directory of examples/gitops in the test's namespace, with the library and the options
// of Flux's kustomize-controller.
type fluxKustomization struct {
	manager *ssa.ResourceManager
	objects []*unstructured.Unstructured
}

var fluxWaitOptions = ssa.WaitOptions{Interval: 200 * time.Millisecond, Timeout: testenv.Timeout, FailFast: true}

func readKustomization(t *testing.T, cluster *testenv.Cluster, directory, namespace string) fluxKustomization {
	t.Helper()
	poller := polling.NewStatusPoller(cluster, cluster.RESTMapper(), polling.Options{})
	k := fluxKustomization{manager: ssa.NewResourceManager(cluster, poller, ssa.Owner{Field: "kustomize-controller", Group: "kustomize.toolkit.fluxcd.io"})}
	files, err := filepath.Glob(testenv.ResolvePath("examples/gitops", directory, "*.yaml"))
	testenv.RequireNoError(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		testenv.RequireNoError(t, err)
		objects, err := ssautils.ReadObjects(bytes.NewReader(bytes.ReplaceAll(text, []byte("nightly"), []byte(namespace))))
		testenv.RequireNoError(t, err)
		k.objects = append(k.objects, objects...)
	}
	testenv.RequireNoError(t, normalize.UnstructuredList(k.objects))
	k.manager.SetOwnerLabels(k.objects, directory, "flux-system")
	return k
}

// applyObjects applies the directory, and returns the kind and the action of each object that changed.
func (k fluxKustomization) applyObjects(t *testing.T) (changed []string) {
	t.Helper()
	changes, err := k.manager.ApplyAllStaged(t.Context(), k.objects, ssa.DefaultApplyOptions())
	testenv.RequireNoError(t, err)
	for _, change := range changes.Entries {
		if change.Action != ssa.UnchangedAction {
			changed = append(changed, change.ObjMetadata.GroupKind.Kind+" "+change.Action.String())
		}
	}
	return changed
}

func (k fluxKustomization) expectAppliedChanges(t *testing.T, expected ...string) {
	t.Helper()
	if changed := k.applyObjects(t); !slices.Equal(changed, expected) {
		t.Fatalf("the changes are %q, expected %q", changed, expected)
	}
}

func (k fluxKustomization) pruneObjects(ctx context.Context) error {
	_, err := k.manager.DeleteAll(ctx, k.objects, ssa.DefaultDeleteOptions())
	return err
}

func TestFluxAppliesTheExampleRepository(t *testing.T) {
	t.Parallel()
	f, ctx := testenv.NewFixture(t), t.Context()
	example := &scenario.Example{Cluster: f.Cluster, Namespace: f.Namespace}
	workspaces, calls := readKustomization(t, f.Cluster, "workspaces", f.Namespace), readKustomization(t, f.Cluster, "calls", f.Namespace)
	t.Cleanup(func() { testenv.RequireNoError(t, workspaces.pruneObjects(context.WithoutCancel(ctx))) })
	testenv.RequireNoError(t, example.ApplyManifests(ctx, scenario.FormatApproverBinding(scenario.Approver),
		`{apiVersion: v1, kind: Secret, stringData: {token: from-outside-git}, metadata: {name: fixtures, labels: {sallyport.dev/credential: "true"}}}`))

	workspaces.applyObjects(t)
	testenv.RequireNoError(t, workspaces.manager.Wait(workspaces.objects, fluxWaitOptions))
	workspaces.expectAppliedChanges(t)

	grant := &v1alpha1.ToolGrant{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "cleanup-fixtures"}}
	editGrant := func(spec string) {
		testenv.RequireNoError(t, f.Patch(ctx, grant, client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`))))
	}
	editGrant(`{"workspaces":{"names":["coder"]}}`)
	workspaces.expectAppliedChanges(t, "ToolGrant configured")

	calls.expectAppliedChanges(t, "ToolInvocation created")
	pending, err := scenario.WaitForPendingInvocation(ctx, f.Cluster, f.Namespace, "fx_2050")
	testenv.RequireNoError(t, err)
	calls.expectAppliedChanges(t)
	testenv.RequireNoError(t, scenario.CreateAs(ctx, f.Cluster, scenario.Approver, scenario.NewApproval(pending, v1alpha1.Approve)))
	testenv.RequireNoError(t, calls.manager.Wait(calls.objects, fluxWaitOptions))
	calls.expectAppliedChanges(t)

	editGrant(`{"expiresAt":"2020-01-01T00:00:00Z"}`)
	newCall := calls.objects[0].DeepCopy()
	newCall.SetName("another")
	testenv.WaitUntil(t, func() error {
		if err := f.Create(ctx, newCall.DeepCopy(), client.DryRunAll); err == nil || !strings.Contains(err.Error(), string(v1alpha1.ReasonGrantExpired)) {
			return fmt.Errorf("expected a new call to be denied with GRANT_EXPIRED, got: %w", err)
		}
		return nil
	})
	calls.expectAppliedChanges(t)
	if deletions, err := example.ListDeletions(ctx); err != nil || len(deletions) != 1 {
		t.Errorf("the server's log has %q, expected one deletion (%v)", deletions, err)
	}

	for _, kustomization := range []fluxKustomization{calls, workspaces} {
		testenv.RequireNoError(t, kustomization.pruneObjects(ctx))
		testenv.RequireNoError(t, kustomization.manager.WaitForTermination(kustomization.objects, fluxWaitOptions))
	}
}
