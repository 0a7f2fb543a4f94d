package long

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/sandboxtest"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

// formatSendLoop returns a script that sends payload to sink continuously, from its first instruction until it is
// killed.
func formatSendLoop(sink *sandboxtest.UDPSink, payload string) string {
	return fmt.Sprintf("%[1]s; trap '' TERM; echo sending; while :; do %[1]s; done", sink.FormatSendCommand(payload))
}

// Each of five ways to terminate a sandbox is tested on 20 sandboxes.
func TestContinuousSenderLeaksNoPacketFromASandbox(t *testing.T) {
	const batches, batchSize = 4, 5
	for name, terminate := range map[string]func(*testenv.Fixture, *v1alpha1.AgentWorkspace, *corev1.Pod) error{
		"graceful": func(f *testenv.Fixture, _ *v1alpha1.AgentWorkspace, pod *corev1.Pod) error {
			return f.Delete(f.T.Context(), pod)
		},
		"force": func(f *testenv.Fixture, _ *v1alpha1.AgentWorkspace, pod *corev1.Pod) error {
			return f.Delete(f.T.Context(), pod, client.GracePeriodSeconds(0))
		},
		"owner": func(f *testenv.Fixture, workspace *v1alpha1.AgentWorkspace, _ *corev1.Pod) error {
			return f.Delete(f.T.Context(), workspace)
		},
		"foreground": func(f *testenv.Fixture, workspace *v1alpha1.AgentWorkspace, _ *corev1.Pod) error {
			return f.Delete(f.T.Context(), workspace, client.PropagationPolicy(metav1.DeletePropagationForeground))
		},
		"account": func(f *testenv.Fixture, _ *v1alpha1.AgentWorkspace, pod *corev1.Pod) error {
			return f.Delete(f.T.Context(), &corev1.ServiceAccount{ObjectMeta: f.ObjectMeta(pod.Name)})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, sink := testenv.NewFixture(t), sandboxtest.NewUDPSink(t)
			spec := sandboxtest.FormatSandbox(formatSendLoop(sink, "agent"), "restartPolicy: Never", "terminationGracePeriodSeconds: 3")
			for batch := range batches {
				for i := range batchSize {
					sandboxtest.ApplyWorkspace(f, fmt.Sprintf("w-%d-%d", batch, i), spec)
				}
				var pods []client.Object
				for i := range batchSize {
					workspace := sandboxtest.WaitForReason(f, fmt.Sprintf("w-%d-%d", batch, i), "Running")
					f.WaitForLog(sandboxtest.GetAgentContainer(workspace), "sending")
					pod := &corev1.Pod{ObjectMeta: f.ObjectMeta(workspace.Status.Identity.PodName)}
					f.RequireNoError(terminate(f, workspace, pod))
					pods = append(pods, pod)
				}
				f.WaitForDeletion(pods...)
			}
			if count := sink.CountDatagrams("agent"); count > 0 {
				t.Errorf("%d datagrams leaked", count)
			}
		})
	}
}

// This is the control of the test above.
func TestContinuousSenderBypassesAPlainNetworkPolicy(t *testing.T) {
	f, sink := testenv.NewFixture(t), sandboxtest.NewUDPSink(t)
	f.MustApply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}, policyTypes: [Ingress, Egress]}}`)
	startPod := func(name, script string) *corev1.Pod {
		f.MustApply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {terminationGracePeriodSeconds: 3,
  containers: [{name: agent, image: %q, command: %s}]}}`, name, sandboxtest.ToolboxImage, sandboxtest.FormatCommand(script)))
		f.WaitForLog(testenv.Container{Namespace: f.Namespace, Pod: name}, "sending")
		return &corev1.Pod{ObjectMeta: f.ObjectMeta(name)}
	}
	early := startPod("early", formatSendLoop(sink, "start"))
	sink.WaitForDatagram(t, "start")
	f.RequireNoError(f.Delete(t.Context(), early))

	// These two pods start to send after the policy is enforced.
	forced, owned := startPod("forced", "sleep 5; "+formatSendLoop(sink, "force")), startPod("owned", "sleep 5; "+formatSendLoop(sink, "owner"))
	if count := sink.CountDatagrams("force") + sink.CountDatagrams("owner"); count > 0 {
		t.Fatalf("the policy is not enforced: %d datagrams leaked", count)
	}
	f.RequireNoError(f.Delete(t.Context(), forced, client.GracePeriodSeconds(0)))
	sink.WaitForDatagram(t, "force")
	f.RequireNoError(f.Delete(t.Context(), owned))
	f.RequireNoError(f.Delete(t.Context(), &networkingv1.NetworkPolicy{ObjectMeta: f.ObjectMeta("deny")}))
	sink.WaitForDatagram(t, "owner")
}

func TestFiftyWorkspacesShareAPoolOfTenAcrossAManagerRestart(t *testing.T) {
	const workspaceCount, warmCount = 50, 10
	f := testenv.NewFixture(t)
	sandboxtest.ApplyWarmPool(f, "pool", warmCount, sandboxtest.FormatSandbox(sandboxtest.IdleScript))
	wasWarm := map[types.UID]bool{}
	for _, pod := range f.ListPods() {
		wasWarm[pod.UID] = true
	}
	managers, err := scenario.NewManagerWorkload().ListPods(t.Context(), f.Cluster)
	f.RequireNoError(err)

	created := make(chan error, workspaceCount)
	for i := range workspaceCount {
		go func() {
			workspace := &v1alpha1.AgentWorkspace{ObjectMeta: f.ObjectMeta(fmt.Sprint("w", i))}
			workspace.Spec.TemplateRef = &v1alpha1.LocalRef{Name: "pool"}
			// Until a new manager is ready, the API server cannot call the webhook and rejects the request.
			created <- testenv.PollUntil(t.Context(), func() error { return client.IgnoreAlreadyExists(f.Create(t.Context(), workspace)) })
		}()
	}
	for i := range workspaceCount {
		f.RequireNoError(<-created)
		if i == warmCount/2 {
			for _, manager := range managers {
				f.RequireNoError(f.Delete(t.Context(), &manager, client.GracePeriodSeconds(0)))
			}
		}
	}

	workspaceByPod, claimedCount := map[types.UID]string{}, 0
	for i := range workspaceCount {
		workspace := sandboxtest.WaitForReason(f, fmt.Sprint("w", i), "Running")
		pod := workspace.Status.Identity.PodUID
		if other, isShared := workspaceByPod[pod]; isShared {
			t.Errorf("%s and %s have the same pod", other, workspace.Name)
		}
		workspaceByPod[pod] = workspace.Name
		if wasWarm[pod] {
			claimedCount++
		}
	}
	sandboxtest.WaitForWarmPool(f, "pool")
	if pods := len(f.ListPods()); claimedCount != warmCount || pods != workspaceCount+warmCount {
		t.Errorf("%d warm pods were claimed, and there are %d pods; expected %d and %d", claimedCount, pods, warmCount, workspaceCount+warmCount)
	}
}

// The kubelet measures volumes about once a minute.
func TestAgentThatFillsItsScratchSpaceIsEvicted(t *testing.T) {
	f := testenv.NewFixture(t)
	formatFillingSandbox := func(size string) string {
		return sandboxtest.FormatSandbox("head -c "+size+" /dev/zero | tee /tmp/a ~/b >c; "+sandboxtest.IdleScript, "scratchSize: 4Mi", "restartPolicy: Never")
	}
	sandboxtest.ApplyWorkspace(f, "under-limit", formatFillingSandbox("1M"))
	sandboxtest.ApplyWorkspace(f, "over-limit", formatFillingSandbox("2M"))
	sandboxtest.WaitForReason(f, "over-limit", "Evicted", "4Mi")
	sandboxtest.WaitForAgent(f, "under-limit")
}
