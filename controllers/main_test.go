package controllers_test

import (
	"os"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/harness"
)

// sharedHarness has the generated RBAC and the admission policies, so every test exercises both.
var sharedHarness = harness.Shared{Start: harness.StartWithoutManager}

func TestMain(m *testing.M) { os.Exit(sharedHarness.RunTests(m)) }

// newFixture returns a namespace with a running manager of its own.
func newFixture(t *testing.T) *harness.Fixture {
	t.Helper()
	f := sharedHarness.NewFixture(t)
	f.StartManager()
	return f
}

func isDeleting(object metav1.Object) bool { return object.GetDeletionTimestamp() != nil }

// getReadyCondition returns the Ready condition of health, or the zero value if it has none.
func getReadyCondition(health v1alpha1.Health) metav1.Condition {
	if condition := meta.FindStatusCondition(health.Conditions, v1alpha1.ConditionReady); condition != nil {
		return *condition
	}
	return metav1.Condition{}
}
