package doctor

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/test/testenv"
)

func TestNodeWithSandboxesAndNoNodeAgentIsNamed(t *testing.T) {
	server, ctx := testenv.MustStartAPIServer(t), t.Context()
	d := Doctor{Client: server, Namespace: server.CreateTestNamespace(t)}
	requireFinding := func(health Health, text string) {
		t.Helper()
		found, err := d.checkNodeAgent(ctx)
		testenv.RequireNoError(t, err)
		if found.Health != health || !strings.Contains(found.Detail+found.Remedy, text) {
			t.Errorf("got %+v, expected %s with %q", found, health, text)
		}
	}
	podSpec := corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "image"}}}
	createReadyPod := func(node string, labels map[string]string) {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: d.Namespace, GenerateName: "pod-", Labels: labels}, Spec: podSpec}
		pod.Spec.NodeName = node
		testenv.RequireNoError(t, server.Create(ctx, pod))
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", Ready: true}}
		testenv.RequireNoError(t, server.Status().Update(ctx, pod))
	}
	requireFinding(Warning, "nodeAgent.enabled")

	labels := protocol.BuildOperatorLabels("node-agent")
	daemonSet := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: d.Namespace, Name: "sallyport-node-agent"}, Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: podSpec},
	}}
	testenv.RequireNoError(t, server.Create(ctx, daemonSet))
	requireFinding(Failed, "enforce=privileged")

	createReadyPod("node-a", labels)
	createReadyPod("node-a", map[string]string{sandbox.ManagedLabel: "true"})
	daemonSet.Status = appsv1.DaemonSetStatus{DesiredNumberScheduled: 1, NumberAvailable: 1}
	testenv.RequireNoError(t, server.Status().Update(ctx, daemonSet))
	requireFinding(OK, "1 of 1")

	createReadyPod("node-b", map[string]string{sandbox.ManagedLabel: "true"})
	requireFinding(Failed, "have none: node-b")
}
