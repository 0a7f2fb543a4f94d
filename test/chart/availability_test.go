package chart

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"sallyport.dev/sallyport/test/testenv"
)

func TestManagerAndGatewayHaveTopologySpreadAndDisruptionBudgets(t *testing.T) {
	manifests := renderChart(t)
	workloads := decodeObjects[appsv1.Deployment](t, manifests, "Deployment", "StatefulSet", "Job")
	budgets := decodeObjects[policyv1.PodDisruptionBudget](t, manifests, "PodDisruptionBudget")
	for _, key := range []string{"Deployment sallyport-manager", "StatefulSet sallyport-gateway"} {
		t.Run(key, func(t *testing.T) {
			expectOnlyItsPods := func(description string, selector *metav1.LabelSelector) {
				parsed, err := metav1.LabelSelectorAsSelector(selector)
				testenv.RequireNoError(t, err)
				for other, workload := range workloads {
					if got := parsed.Matches(labels.Set(workload.Spec.Template.Labels)); got != (other == key) {
						t.Errorf("%s selects the pods of %s: %t, expected %t", description, other, got, other == key)
					}
				}
			}
			workload := workloads[key]
			if replicas := workload.Spec.Replicas; replicas == nil || *replicas != 2 {
				t.Error("the workload does not have two replicas")
			}

			budget := budgets["PodDisruptionBudget "+workload.Name]
			if budget.Namespace != workload.Namespace || budget.Spec.MaxUnavailable.String() != "1" {
				t.Errorf("the PodDisruptionBudget in namespace %q has maxUnavailable %s, expected 1", budget.Namespace, budget.Spec.MaxUnavailable)
			}
			expectOnlyItsPods("the PodDisruptionBudget", budget.Spec.Selector)

			var topologyKeys []string
			for _, spread := range workload.Spec.Template.Spec.TopologySpreadConstraints {
				topologyKeys = append(topologyKeys, spread.TopologyKey)
				expectOnlyItsPods("the spread constraint for "+spread.TopologyKey, spread.LabelSelector)
				// A cluster with no zones must still run the pods.
				if spread.MaxSkew != 1 || spread.WhenUnsatisfiable != corev1.ScheduleAnyway {
					t.Errorf("the spread constraint is %+v, expected maxSkew 1 and ScheduleAnyway", spread)
				}
			}
			if !slices.Equal(topologyKeys, []string{corev1.LabelHostname, corev1.LabelTopologyZone}) {
				t.Errorf("the pods are spread over %v", topologyKeys)
			}
		})
	}
}
