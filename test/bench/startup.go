package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/sandboxtest"
)

// newIdleSandbox returns a sandbox that does nothing. Its CPU request is small, so that all pods of a run fit on a
// small node.
func newIdleSandbox() *v1alpha1.Sandbox {
	spec := &v1alpha1.Sandbox{Image: sandboxtest.ToolboxImage}
	spec.Command, spec.Resources.Requests = []string{"bash", "-c", sandboxtest.IdleScript}, corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("5m")}
	return spec
}

func (f *nodeFixture) newObjectMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.namespace, Name: name}
}

// startWorkspace creates workspace and returns the milliseconds until it is Ready.
func (f *nodeFixture) startWorkspace(ctx context.Context, workspace *v1alpha1.AgentWorkspace) (float64, error) {
	return measureTimeToReady(ctx, f, &v1alpha1.AgentWorkspaceList{}, workspace, func(observed *v1alpha1.AgentWorkspace) bool {
		return observed.Status.Phase == v1alpha1.WorkspaceReady && observed.Status.Identity.PodUID != ""
	})
}

// startPod creates pod and returns the milliseconds until it is Ready.
func (f *nodeFixture) startPod(ctx context.Context, pod *corev1.Pod) (float64, error) {
	return measureTimeToReady(ctx, f, &corev1.PodList{}, pod, isPodReady)
}

func isPodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// compareWarmStarts measures the start of a workspace that claims a pod from a warm pool.
func (f *nodeFixture) compareWarmStarts(ctx context.Context, b *bench) error {
	if !b.isSelected("warm-start") {
		return nil
	}
	template := &v1alpha1.WorkspaceTemplate{ObjectMeta: f.newObjectMeta("pool")}
	template.Spec.Warm, template.Spec.Sandbox = 1, newIdleSandbox()
	if err := f.cluster.Create(ctx, template); err != nil {
		return err
	}
	claim := func() (float64, error) {
		warm, err := f.cluster.WaitForReadyPod(ctx, f.namespace, map[string]string{sandbox.PoolLabel: template.Name})
		if err != nil {
			return 0, err
		}
		time.Sleep(100 * time.Millisecond) // Let the manager's cache observe the ready pod.
		workspace := &v1alpha1.AgentWorkspace{ObjectMeta: f.newObjectMeta(f.generateName("warm"))}
		workspace.Spec.TemplateRef = &v1alpha1.LocalRef{Name: template.Name}
		elapsed, err := f.startWorkspace(ctx, workspace)
		if err == nil && workspace.Status.Identity.PodUID != warm.UID {
			err = fmt.Errorf("workspace %q did not claim the warm pod", workspace.Name)
		}
		return elapsed, err
	}
	// The baseline is also measured on an idle node, after the pool has been refilled.
	configMap := func() (float64, error) {
		time.Sleep(500 * time.Millisecond)
		if _, err := f.cluster.WaitForReadyPod(ctx, f.namespace, map[string]string{sandbox.PoolLabel: template.Name}); err != nil {
			return 0, err
		}
		time.Sleep(100 * time.Millisecond)
		return measureTimeToReady(ctx, f, &corev1.ConfigMapList{}, &corev1.ConfigMap{ObjectMeta: f.newObjectMeta(f.generateName("plain"))}, func(*corev1.ConfigMap) bool { return true })
	}
	return b.compareRow(Row{Name: "warm-start", Unit: "ms", Baseline: "creating a ConfigMap and seeing it in a watch"}, claim, configMap)
}

// compareColdStarts measures the start of a workspace that needs a new pod, and of a pod with no sidecar.
func (f *nodeFixture) compareColdStarts(ctx context.Context, b *bench) error {
	if !b.isSelected("cold-start") && !b.isSelected("cold-start-bare") {
		return nil
	}
	var last *v1alpha1.AgentWorkspace
	cold := func() (float64, error) {
		last = &v1alpha1.AgentWorkspace{ObjectMeta: f.newObjectMeta(f.generateName("cold"))}
		last.Spec.Sandbox = newIdleSandbox()
		return f.startWorkspace(ctx, last)
	}
	bare := func() (float64, error) {
		spec := newIdleSandbox()
		return f.startPod(ctx, &corev1.Pod{ObjectMeta: f.newObjectMeta(f.generateName("bare")), Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: "agent", Image: spec.Image, Command: spec.Command}},
		}})
	}
	withoutManager := func() (float64, error) { return f.startWithoutManager(ctx, last) }
	return errors.Join(
		b.compareRow(Row{Name: "cold-start", Unit: "ms", Baseline: "the same pod, created without the manager"}, staggerRounds(b.rounds, cold), staggerRounds(b.rounds, withoutManager)),
		b.compareRow(Row{Name: "cold-start-bare", Unit: "ms"}, staggerRounds(b.rounds, bare), nil))
}

// staggerRounds delays each call of start by a different fraction of a second, which is the kubelet's interval for
// polling pod status. A start ends at a poll, so without the delay each start would begin just after one.
func staggerRounds(rounds int, start func() (float64, error)) func() (float64, error) {
	round := 0
	return func() (float64, error) {
		time.Sleep(time.Second * time.Duration(round%rounds) / time.Duration(rounds))
		round++
		return start()
	}
}

// startWithoutManager creates the objects of a sandbox like workspace's, with the same sidecar and start gate, and
// returns the milliseconds until its pod is Ready. The manager takes no part.
func (f *nodeFixture) startWithoutManager(ctx context.Context, workspace *v1alpha1.AgentWorkspace) (float64, error) {
	var workspacePod corev1.Pod
	var configMap corev1.ConfigMap
	key := client.ObjectKey{Namespace: f.namespace, Name: workspace.Status.Identity.PodName}
	if err := errors.Join(f.cluster.Get(ctx, key, &workspacePod), f.cluster.Get(ctx, key, &configMap)); err != nil {
		return 0, err
	}
	meta := f.newObjectMeta(f.generateName("by-hand"))
	meta.Labels = map[string]string{"by-hand": meta.Name}
	account := &corev1.ServiceAccount{ObjectMeta: meta}
	// This pod belongs to no workspace, so its sidecar must contact the gateway as a warm pod's sidecar does.
	owner, sidecar := sandbox.NewPoolOwner(&v1alpha1.WorkspaceTemplate{}), workspacePod.Spec.InitContainers[0]
	pod := sandbox.NewPod(account, owner, workspace.Spec.Sandbox, sandbox.Sidecar{Image: sidecar.Image, PullPolicy: sidecar.ImagePullPolicy})
	policy := sandbox.NewNetworkPolicy(account, harness.OperatorNamespace)
	pod.ObjectMeta, policy.ObjectMeta, configMap.ObjectMeta = meta, meta, meta
	policy.Spec.PodSelector.MatchLabels = meta.Labels
	// The node agent isolates only pods with these labels. Only the manager's ServiceAccount may set them, and
	// only on a pod with the scheduling gate.
	pod.Labels = labels.Merge(meta.Labels, labels.Set{sandbox.ManagedLabel: "true", sandbox.NameLabel: meta.Name})
	pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: sandbox.IntegrityGate}}
	manager, err := f.cluster.ImpersonateUser("system:serviceaccount:" + harness.OperatorNamespace + ":sallyport-manager")
	if err != nil {
		return 0, err
	}
	var ungateErr error
	elapsed, err := measureTimeToReady(ctx, &nodeFixture{cluster: manager, namespace: f.namespace}, &corev1.PodList{}, pod, func(observed *corev1.Pod) bool {
		if sandbox.HasIntegrityGate(observed) {
			ungateErr = manager.Patch(ctx, observed.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(`{"spec":{"schedulingGates":null}}`)))
		}
		return ungateErr != nil || isPodReady(observed)
	}, func() error {
		return errors.Join(f.cluster.Create(ctx, account), f.cluster.Create(ctx, policy), f.cluster.Create(ctx, &configMap))
	})
	return elapsed, errors.Join(err, ungateErr)
}
