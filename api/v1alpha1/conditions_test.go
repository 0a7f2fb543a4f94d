package v1alpha1

import (
	"maps"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestSetReadinessReplacesThePreviousState(t *testing.T) {
	expectedByType := map[string]map[string]string{
		ConditionReady:       {"Other": "True Kept", ConditionReady: "True New"},
		ConditionReconciling: {"Other": "True Kept", ConditionReady: "False New", ConditionReconciling: "True New"},
		ConditionStalled:     {"Other": "True Kept", ConditionReady: "False New", ConditionStalled: "True New"},
	}
	for previousType := range expectedByType {
		for conditionType, expected := range expectedByType {
			t.Run(previousType+" to "+conditionType, func(t *testing.T) {
				health := Health{Conditions: []metav1.Condition{{Type: "Other", Status: metav1.ConditionTrue, Reason: "Kept"}}}
				health.SetReadiness(metav1.Condition{Type: previousType, Reason: "Old", ObservedGeneration: 1})
				health.SetReadiness(metav1.Condition{Type: conditionType, Reason: "New", ObservedGeneration: 2})
				actual := map[string]string{}
				for _, condition := range health.Conditions {
					actual[condition.Type] = string(condition.Status) + " " + condition.Reason
				}
				if !maps.Equal(actual, expected) || health.ObservedGeneration != 2 {
					t.Errorf("got %v at generation %d, expected %v at generation 2", actual, health.ObservedGeneration, expected)
				}
			})
		}
	}
}
