package chart

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"sallyport.dev/sallyport/test/testenv"
)

func TestAlertsFireOnlyWhenTheyShould(t *testing.T) {
	testenv.RequirePrerequisites(t, testenv.CheckPrometheus)
	const cases = "testdata/alerts_test.yaml"
	if out, err := exec.CommandContext(t.Context(), testenv.ResolvePath("bin/promtool"), "test", "rules", cases).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	tested, err := os.ReadFile(cases)
	testenv.RequireNoError(t, err)
	type rule struct {
		Spec struct {
			Groups []struct{ Rules []struct{ Alert string } }
		}
	}
	rendered := decodeObjects[rule](t, renderChart(t, "--set=metrics.prometheusOperator.enabled=true"), "PrometheusRule")
	for _, rule := range rendered["PrometheusRule sallyport-metrics"].Spec.Groups[0].Rules {
		if !strings.Contains(string(tested), rule.Alert) {
			t.Errorf("%s has no test", rule.Alert)
		}
	}
}

// The Prometheus Operator names a job after its Service, and the alerts select by job.
func TestServiceMonitorJobsMatchTheAlerts(t *testing.T) {
	manifests := renderChart(t, "--set=metrics.prometheusOperator.enabled=true,metrics.prometheusOperator.labels.release=prom,metrics.grafanaDashboard=true")
	monitor := decodeObjects[struct {
		Metadata metav1.ObjectMeta
		Spec     struct{ Selector metav1.LabelSelector }
	}](t, manifests, "ServiceMonitor")["ServiceMonitor sallyport-metrics"]
	if monitor.Metadata.Labels["release"] != "prom" {
		t.Errorf("the labels are %v", monitor.Metadata.Labels)
	}
	var jobCount int
	for _, service := range decodeObjects[corev1.Service](t, manifests, "Service") {
		if labels.SelectorFromSet(monitor.Spec.Selector.MatchLabels).Matches(labels.Set(service.Labels)) {
			if jobCount++; !strings.Contains(string(manifests), `absent(up{job="`+service.Name+`"}`) {
				t.Errorf("no alert watches %s", service.Name)
			}
		}
	}
	if jobCount != 2 {
		t.Errorf("%d Services are scraped, expected 2", jobCount)
	}
	dashboard := decodeObjects[corev1.ConfigMap](t, manifests, "ConfigMap")["ConfigMap sallyport-metrics"]
	if !json.Valid([]byte(dashboard.Data["sallyport.json"])) || dashboard.Labels["grafana_dashboard"] != "1" {
		t.Errorf("Grafana would not load %v", dashboard)
	}
}
