package store

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/decision"
)

// ValidateEgressLimits rejects a maxWrites that an egress rule of object would ignore. A rule that is unchanged from
// stored, which may be nil, is accepted, so that existing objects stay updatable.
func ValidateEgressLimits(object, stored metav1.Object) (errs field.ErrorList) {
	rules, path := findEgressRules(object)
	storedRules, _ := findEgressRules(stored)
	for index, rule := range rules {
		isUnchanged := func(other v1alpha1.EgressRule) bool { return equality.Semantic.DeepEqual(rule, other) }
		if decision.IgnoresMaxWrites(&rule) && !slices.ContainsFunc(storedRules, isUnchanged) {
			errs = append(errs, field.Forbidden(path.Index(index).Child("limits", "maxWrites"),
				"the rule admits only Reads, which maxWrites does not count; remove it, use callsPerMinute, or set effect: Write"))
		}
	}
	return errs
}

func findEgressRules(object metav1.Object) ([]v1alpha1.EgressRule, *field.Path) {
	spec := field.NewPath("spec")
	switch object := object.(type) {
	case *v1alpha1.AgentWorkspace:
		// The manager copies a stdio server's rules from its ToolServer, where they are validated.
		if object != nil && !v1alpha1.RunsToolServer(object.Name) {
			return object.Spec.Egress, spec.Child("egress")
		}
	case *v1alpha1.WorkspaceTemplate:
		if object != nil {
			return object.Spec.Egress, spec.Child("egress")
		}
	case *v1alpha1.ToolServer:
		if object != nil && object.Spec.Stdio != nil {
			return object.Spec.Stdio.Egress, spec.Child("stdio", "egress")
		}
	}
	return nil, nil
}
