package harness

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/internal/sandbox"
)

// NewPodStatus returns the status of a pod in phase whose agent container is in state.
func NewPodStatus(phase corev1.PodPhase, state corev1.ContainerState) corev1.PodStatus {
	return corev1.PodStatus{Phase: phase, ContainerStatuses: []corev1.ContainerStatus{{Name: sandbox.AgentContainer, ContainerID: "test://1", State: state}}}
}

// SetPodStatus replaces the status of pod, as the kubelet would.
func (f *Fixture) SetPodStatus(pod *corev1.Pod, status corev1.PodStatus) {
	f.T.Helper()
	f.RequireNoError(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		current := WaitForObject[corev1.Pod](f, pod.Name, nil)
		status.QOSClass = current.Status.QOSClass
		current.Status = status
		return f.Status().Update(f.T.Context(), current)
	}))
}

// StartPod waits until pod has no integrity gate, binds it to a node, and reports it as running and ready.
func (f *Fixture) StartPod(pod *corev1.Pod) {
	f.T.Helper()
	WaitForObject(f, pod.Name, func(pod *corev1.Pod) bool { return !sandbox.HasIntegrityGate(pod) })
	f.RequireNoError(f.SubResource("binding").Create(f.T.Context(), pod, &corev1.Binding{Target: corev1.ObjectReference{Name: "node"}}))
	status := NewPodStatus(corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{}})
	status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	f.SetPodStatus(pod, status)
}

// ExitPod reports that the agent container of pod has exited with exitCode.
func (f *Fixture) ExitPod(pod *corev1.Pod, exitCode int32) {
	f.T.Helper()
	phase := corev1.PodSucceeded
	if exitCode != 0 {
		phase = corev1.PodFailed
	}
	f.SetPodStatus(pod, NewPodStatus(phase, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: exitCode, FinishedAt: metav1.Now()}}))
}

// FinishPodDeletion waits until pod is being deleted, reports exitCode, and confirms the deletion as the kubelet would.
func (f *Fixture) FinishPodDeletion(pod *corev1.Pod, exitCode int32) {
	f.T.Helper()
	WaitForObject(f, pod.Name, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	f.ExitPod(pod, exitCode)
	f.RequireNoError(client.IgnoreNotFound(f.Delete(f.T.Context(), pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})))
}

// MarkPodsReady reports every pending pod of the namespace as ready. It ignores errors, so call it periodically.
func (f *Fixture) MarkPodsReady(ctx context.Context) {
	var pods corev1.PodList
	_ = f.List(ctx, &pods, client.InNamespace(f.Namespace))
	for _, pod := range pods.Items {
		if pod.Status.Phase == corev1.PodPending {
			pod.Status.Phase = corev1.PodRunning
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			_ = f.Status().Update(ctx, &pod)
		}
	}
}
