package sandbox

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// IntegrityGate is the scheduling gate that keeps a pod from any node until the manager has compared the stored pod
// with the one that it built.
const IntegrityGate = "sallyport.dev/integrity"

// HasIntegrityGate reports whether the pod has yet to pass that comparison.
func HasIntegrityGate(pod *corev1.Pod) bool {
	return slices.Contains(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: IntegrityGate})
}
