package harness

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// WaitForWorkspace returns the named workspace once its Ready condition, for its current generation, has reason and
// a message that contains each of messageParts.
func (f *Fixture) WaitForWorkspace(name, reason string, messageParts ...string) *v1alpha1.AgentWorkspace {
	f.T.Helper()
	return WaitForObject(f, name, func(workspace *v1alpha1.AgentWorkspace) bool {
		ready := meta.FindStatusCondition(workspace.Status.Conditions, v1alpha1.ConditionReady)
		if ready == nil {
			return false
		}
		for _, part := range messageParts {
			if !strings.Contains(ready.Message, part) {
				return false
			}
		}
		return ready.Reason == reason && workspace.Status.ObservedGeneration == workspace.Generation
	})
}

// WaitForPod returns the pod that the named workspace's status.identity names, once there is one.
func (f *Fixture) WaitForPod(workspaceName string) *corev1.Pod {
	f.T.Helper()
	identity := WaitForObject(f, workspaceName, func(w *v1alpha1.AgentWorkspace) bool { return w.Status.Identity.PodUID != "" }).Status.Identity
	return WaitForObject(f, identity.PodName, func(pod *corev1.Pod) bool { return pod.UID == identity.PodUID })
}

// StartWorkspace applies an AgentWorkspace with spec, starts its pod, and returns the pod once the workspace is Running.
func (f *Fixture) StartWorkspace(name, spec string) *corev1.Pod {
	f.T.Helper()
	f.ApplySpec("AgentWorkspace", name, spec)
	pod := f.WaitForPod(name)
	f.StartPod(pod)
	f.WaitForWorkspace(name, v1alpha1.ReadyReasonRunning)
	return pod
}

// ListPods returns the pods of the fixture's namespace.
func (f *Fixture) ListPods() []corev1.Pod {
	f.T.Helper()
	var pods corev1.PodList
	f.RequireNoError(f.List(f.T.Context(), &pods, client.InNamespace(f.Namespace)))
	return pods.Items
}

// NewPodClient is Harness.NewPodClient for a test. A gateway that the fixture stops does not wait for the client's
// idle connections.
func (f *Fixture) NewPodClient(namespace, workspaceName string) *PodClient {
	f.T.Helper()
	pod, err := f.Harness.NewPodClient(f.T.Context(), namespace, workspaceName)
	f.RequireNoError(err)
	f.pods = append(f.pods, pod)
	f.T.Cleanup(pod.HTTP.CloseIdleConnections)
	return pod
}
