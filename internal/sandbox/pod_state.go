package sandbox

import corev1 "k8s.io/api/core/v1"

// IsJob reports whether pod's agent is expected to exit, which its restartPolicy indicates.
func IsJob(pod *corev1.Pod) bool { return pod.Spec.RestartPolicy != corev1.RestartPolicyAlways }

// IsTerminated reports whether every container of pod has stopped and none will be restarted.
func IsTerminated(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// IsAwaitingFinalizers reports whether pod is being deleted and can have no running container, so that only finalizers
// retain it. An unscheduled pod that is being deleted is never scheduled.
func IsAwaitingFinalizers(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil && (IsTerminated(pod) || pod.Spec.NodeName == "")
}
