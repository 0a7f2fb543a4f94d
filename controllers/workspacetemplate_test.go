package controllers_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

const pooledWorkspace = `{templateRef: {name: pool}}`

// startWarmPool applies a template whose warm pool has size pods, starts them, and returns them by UID.
func startWarmPool(f *harness.Fixture, size int, image string) map[types.UID]*corev1.Pod {
	f.T.Helper()
	f.ApplySpec("WorkspaceTemplate", "pool", fmt.Sprintf(`{warm: %d, sandbox: {image: %q}}`, size, image))
	warm := map[types.UID]*corev1.Pod{}
	testenv.WaitUntil(f.T, func() error {
		for _, pod := range f.ListPods() {
			if pod.Labels[sandbox.PoolLabel] != "" && pod.Spec.Containers[0].Image == image && warm[pod.UID] == nil {
				f.StartPod(&pod)
				warm[pod.UID] = &pod
			}
		}
		if len(warm) != size {
			return fmt.Errorf("the pool has %d pods, expected %d", len(warm), size)
		}
		return nil
	})
	harness.WaitForObject(f, "pool", func(template *v1alpha1.WorkspaceTemplate) bool {
		return int(template.Status.Warm) == size && template.Status.ObservedGeneration == template.Generation
	})
	return warm
}

func TestWorkspaceClaimsAWarmPodUnlessItHasOverrides(t *testing.T) {
	f := newFixture(t)
	warm := startWarmPool(f, 1, "agent:1")

	f.ApplySpec("AgentWorkspace", "cold", `{templateRef: {name: pool}, overrides: {command: [other]}}`)
	if pod := f.WaitForPod("cold"); warm[pod.UID] != nil || pod.Spec.Containers[0].Command[0] != "other" {
		t.Errorf("the workspace with overrides got %s, which runs %v", pod.Name, pod.Spec.Containers[0].Command)
	}

	f.ApplySpec("AgentWorkspace", "warm", pooledWorkspace)
	identity := f.WaitForWorkspace("warm", "Running").Status.Identity
	if warm[identity.PodUID] == nil {
		t.Fatalf("%s was not warm", identity.PodName)
	}
	harness.WaitForObject(f, identity.PodName, func(pod *corev1.Pod) bool {
		return pod.Labels[sandbox.WorkspaceLabel] == "warm" && pod.Labels[sandbox.PoolLabel] == ""
	})
	startWarmPool(f, 1, "agent:1")
}

func TestNoWarmPodServesTwoWorkspaces(t *testing.T) {
	f := newFixture(t)
	warm := startWarmPool(f, 4, "agent:1")
	f.StopManagers()
	const workspaceCount = 12
	for i := range workspaceCount {
		f.ApplySpec("AgentWorkspace", fmt.Sprint("w", i), pooledWorkspace)
	}
	// Two active managers are the worst case after a lost leader Lease.
	f.StartManager()
	f.StartManager()

	served := map[types.UID]bool{}
	for i := range workspaceCount {
		pod := f.WaitForPod(fmt.Sprint("w", i))
		if served[pod.UID] {
			t.Errorf("%s serves two workspaces", pod.Name)
		}
		served[pod.UID] = true
	}
	claimedCount := 0
	for uid := range warm {
		if served[uid] {
			claimedCount++
		}
	}
	if claimedCount == 0 {
		t.Error("no warm pod was claimed")
	}
}

func TestWarmPodThatAStaleCacheShowsAsFreeIsNotClaimedAgain(t *testing.T) {
	f := newFixture(t)
	warm := startWarmPool(f, 1, "agent:1")
	f.StopManagers()
	var pool corev1.ServiceAccountList
	f.RequireNoError(f.List(t.Context(), &pool, client.InNamespace(f.Namespace)))
	reconciler := newReconciler(f, interceptor.Funcs{List: func(ctx context.Context, c client.WithWatch, into client.ObjectList, options ...client.ListOption) error {
		if list, ok := into.(*corev1.ServiceAccountList); ok {
			pool.DeepCopyInto(list)
			return nil
		}
		return c.List(ctx, into, options...)
	}})
	for i, name := range []string{"first", "second"} {
		f.ApplySpec("AgentWorkspace", name, pooledWorkspace)
		_, err := reconciler.Reconcile(t.Context(), ctrl.Request{NamespacedName: f.ObjectKey(name)})
		f.RequireNoError(err)
		if isWarm := warm[f.WaitForPod(name).UID] != nil; isWarm != (i == 0) {
			t.Errorf("the %s workspace has the warm pod: %t, expected only the first to have it", name, isWarm)
		}
	}
}

func TestWarmPodIsNotClaimedByAWorkspaceWithAConflictingNetworkPolicy(t *testing.T) {
	f := newFixture(t)
	f.MustApply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: open},
  spec: {podSelector: {matchLabels: {sallyport.dev/workspace: opened}}, egress: [{}]}}`)
	warm := startWarmPool(f, 1, "agent:1")
	f.ApplySpec("AgentWorkspace", "opened", pooledWorkspace)
	if identity := f.WaitForWorkspace("opened", "NetworkWidened", "NetworkPolicy open").Status.Identity; identity.PodName != "" {
		t.Fatalf("the workspace was given %s, whose agent is running", identity.PodName)
	}
	f.ApplySpec("AgentWorkspace", "other", pooledWorkspace)
	if pod := f.WaitForPod("other"); warm[pod.UID] == nil {
		t.Errorf("%s was not warm", pod.Name)
	}
}

func TestClaimSurvivesACrashBeforeItIsRecorded(t *testing.T) {
	f := newFixture(t)
	startWarmPool(f, 3, "agent:1")
	f.StopManagers()
	f.ApplySpec("AgentWorkspace", "coder", pooledWorkspace)
	name := f.ListPods()[0].Name
	owner := sandbox.NewWorkspaceOwner(harness.WaitForObject[v1alpha1.AgentWorkspace](f, "coder", nil))
	account := harness.WaitForObject[corev1.ServiceAccount](f, name, nil)
	patch := client.MergeFrom(account.DeepCopy())
	owner.AdoptServiceAccount(account)
	f.RequireNoError(f.ImpersonateUser(harness.ManagerUser).Patch(t.Context(), account, patch))

	f.StartManager()
	if got := f.WaitForPod("coder").Name; got != name {
		t.Errorf("the workspace claimed %s as well as %s", got, name)
	}
}

func TestChangedTemplateReplacesItsWarmPods(t *testing.T) {
	f := newFixture(t)
	old := startWarmPool(f, 2, "agent:1")
	startWarmPool(f, 1, "agent:2")
	for _, pod := range old {
		harness.WaitForDeletion[corev1.ServiceAccount](f, pod.Name)
		f.FinishPodDeletion(pod, 0)
		harness.WaitForDeletion[corev1.Pod](f, pod.Name)
	}
}

func TestSchemaRejectsInvalidSandbox(t *testing.T) {
	f := sharedHarness.NewFixture(t)
	for i, c := range []struct{ name, kind, spec, expectedError string }{
		{"valid warm pool", "WorkspaceTemplate", `{warm: 1, sandbox: {image: a}}`, ""},
		{"warm pool without a sandbox", "WorkspaceTemplate", `{warm: 1}`, "long-running"},
		{"warm pool of jobs", "WorkspaceTemplate", `{warm: 1, sandbox: {image: a, restartPolicy: Never}}`, "long-running"},
		{"warm pool with storage", "WorkspaceTemplate", `{warm: 1, sandbox: {image: a, storage: {size: 1Gi}}}`, "cannot be warm"},
		{"valid file path", "AgentWorkspace", `{sandbox: {image: a, files: [{path: /workspace/.config/a..b, content: ""}]}}`, ""},
		{"file path with traversal", "AgentWorkspace", `{sandbox: {image: a, files: [{path: /workspace/../etc/x, content: x}]}}`, "absolute path"},
		{"relative file path", "AgentWorkspace", `{sandbox: {image: a, files: [{path: task.md, content: x}]}}`, "absolute path"},
		{"reserved file path", "AgentWorkspace", `{sandbox: {image: a, files: [{path: /proc/self/x, content: x}]}}`, "needs this path"},
		{"file without content", "AgentWorkspace", `{sandbox: {image: a, files: [{path: /task}]}}`, "exactly one"},
		{"UID of the sidecar", "AgentWorkspace", `{sandbox: {image: a, runAsUser: 65533}}`, "sidecar"},
		{"TTL on a long-running sandbox", "AgentWorkspace", `{sandbox: {image: a, ttlSecondsAfterFinished: 1}}`, "can finish"},
		{"overrides without a template", "AgentWorkspace", `{sandbox: {image: a}, overrides: {args: [x]}}`, "needs templateRef"},
	} {
		t.Run(c.name, func(t *testing.T) {
			err := f.ApplyYAML(testenv.FormatManifest(c.kind, fmt.Sprint("case-", i), c.spec))
			if c.expectedError == "" && err != nil || c.expectedError != "" && (!apierrors.IsInvalid(err) || !strings.Contains(err.Error(), c.expectedError)) {
				t.Errorf("got the error %v, expected %q", err, c.expectedError)
			}
		})
	}
}
