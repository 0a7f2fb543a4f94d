package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SetReadiness records the state of an object by the kstatus convention, which GitOps tools follow. condition.Type
// is the one of Ready, Reconciling and Stalled that is true; condition.Status is ignored. Ready is always present,
// with the reason and message of condition. Reconciling and Stalled are present only while they are true.
// Conditions of other types are unchanged.
func (h *Health) SetReadiness(condition metav1.Condition) {
	h.ObservedGeneration = condition.ObservedGeneration
	for _, conditionType := range []string{ConditionReady, ConditionReconciling, ConditionStalled} {
		next := condition
		next.Type, next.Status = conditionType, metav1.ConditionFalse
		if conditionType == condition.Type {
			next.Status = metav1.ConditionTrue
		}
		if next.Status == metav1.ConditionTrue || conditionType == ConditionReady {
			meta.SetStatusCondition(&h.Conditions, next)
		} else {
			meta.RemoveStatusCondition(&h.Conditions, conditionType)
		}
	}
}
