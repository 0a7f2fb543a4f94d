package chart

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

func TestNodeAgentMountsNothingAndOnlyReadsPodsAndServices(t *testing.T) {
	manifests := renderChart(t)
	pod := decodeObjects[appsv1.DaemonSet](t, manifests, "DaemonSet")["DaemonSet sallyport-node-agent"].Spec.Template.Spec
	if container := pod.Containers[0]; len(pod.Volumes)+len(container.Ports) > 0 || container.SecurityContext.Privileged != nil {
		t.Errorf("the node agent has volumes, ports or every privilege: %+v", pod)
	}
	var granted []string
	for key, role := range decodeObjects[rbacv1.ClusterRole](t, manifests, "ClusterRole", "Role") {
		for _, rule := range role.Rules {
			if strings.HasSuffix(key, "node-agent") {
				granted = slices.Concat(granted, rule.Verbs, rule.Resources)
			}
		}
	}
	slices.Sort(granted)
	if granted, expected := slices.Compact(granted), []string{"list", "pods", "services", "watch"}; !slices.Equal(granted, expected) {
		t.Errorf("its roles have %v, expected %v", granted, expected)
	}
}

func TestDisabledNodeAgentIsNotRenderedAndNotRequired(t *testing.T) {
	manifests := renderChart(t, "--set=nodeAgent.enabled=false", "--set=crds.install=false")
	if bytes.Contains(manifests, []byte("sallyport-node-agent")) || !bytes.Contains(manifests, []byte("--node-agent=false")) {
		t.Error("the chart renders the node agent, or the manager still requires it")
	}
}
