package store

import (
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
)

func TestStoredRuleWithAnIgnoredMaxWritesStaysUpdatable(t *testing.T) {
	stored := &v1alpha1.AgentWorkspace{}
	stored.Spec.Egress = []v1alpha1.EgressRule{{Name: "docs", Host: "docs.example", Limits: v1alpha1.Limits{MaxWrites: new(int32(5))}}}
	updated := stored.DeepCopy()
	updated.Spec.Egress = append(updated.Spec.Egress, v1alpha1.EgressRule{Name: "api", Host: "api.example"})
	if errs := ValidateEgressLimits(updated, stored); len(errs) != 0 {
		t.Errorf("adding another rule returned %v", errs)
	}
	*updated.Spec.Egress[0].Limits.MaxWrites = 6
	if errs := ValidateEgressLimits(updated, stored); len(errs) != 1 {
		t.Errorf("changing the rule returned %v, expected one error", errs)
	}
}
