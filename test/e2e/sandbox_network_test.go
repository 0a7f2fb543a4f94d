package e2e

import (
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/sandboxtest"
	"sallyport.dev/sallyport/test/testenv"
)

const sandboxToolServer = `
{apiVersion: v1, kind: Service, metadata: {name: tools}, spec: {selector: {app: tools}, ports: [{port: 8080}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: tools, labels: {app: tools}},
 spec: {terminationGracePeriodSeconds: 1, containers: [{name: server, image: "sallyport.local/toolbox:dev", command: [python3, -m, http.server, "8080"]}]}}`

// connectionLoopScript sends a datagram to the outside host as its first instruction, and tries every destination
// until it is killed. Its format arguments are the send command and the addresses of the tool server, the API server
// and the DNS server.
const connectionLoopScript = `%[1]s; trap 'echo ignoring SIGTERM' TERM
tcp() { timeout 0.3 bash -c ": >/dev/tcp/$2" 2>&- && echo "reached $1"; }
dns() { exec 3<>/dev/udp/%[4]s/53 && printf '\0\1\1\0\0\1\0\0\0\0\0\0\1a\7outside\4test\0\0\1\0\1' >&3 && [ -n "$(timeout 0.3 head -c 2 <&3 | od -An)" ] && echo "reached DNS"; }
while :; do tcp tools %[2]s/8080 & tcp API %[3]s/443 & dns 2>&- & wait; echo tried; sleep 0.1; done &
exec 4<> <(:); while :; do %[1]s; read -t 0.005 -u 4; done`

// formatPlainPod returns the manifest of a pod that runs script and is not a sandbox.
func formatPlainPod(name, script string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %[1]s}},
  spec: {terminationGracePeriodSeconds: 1, containers: [{name: agent, image: %q, command: %s}]}}`, name, sandboxtest.ToolboxImage, sandboxtest.FormatCommand(script))
}

func TestNoPacketLeavesASandboxFromStartToTermination(t *testing.T) {
	t.Parallel()
	f, sink := testenv.NewFixture(t), sandboxtest.NewUDPSink(t)
	f.MustApply(sandboxToolServer)
	var tools, api corev1.Service
	f.RequireNoError(f.Get(t.Context(), client.ObjectKey{Namespace: f.Namespace, Name: "tools"}, &tools))
	f.RequireNoError(f.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "kubernetes"}, &api))
	script := func(name string) string {
		return fmt.Sprintf(connectionLoopScript, sink.FormatSendCommand(name), tools.Spec.ClusterIP, api.Spec.ClusterIP, testenv.NodeIP)
	}

	// The control is an ordinary pod, with no NetworkPolicy and no pod firewall.
	f.MustApply(formatPlainPod("control", script("control")))
	f.WaitForLog(testenv.Container{Namespace: f.Namespace, Pod: "control"}, "reached tools", "reached API", "reached DNS")
	sink.WaitForDatagram(t, "control")
	f.RequireNoError(f.Delete(t.Context(), &corev1.Pod{ObjectMeta: f.ObjectMeta("control")}))

	sandboxtest.ApplyWorkspace(f, "coder", sandboxtest.FormatSandbox(script("agent"), "terminationGracePeriodSeconds: 3"))
	agent := sandboxtest.WaitForAgent(f, "coder")
	f.WaitForLog(agent, "tried")
	stream, err := f.Clientset.CoreV1().Pods(f.Namespace).GetLogs(agent.Pod, &corev1.PodLogOptions{Container: agent.Name, Follow: true}).Stream(t.Context())
	f.RequireNoError(err)
	defer stream.Close()
	workspace := &v1alpha1.AgentWorkspace{ObjectMeta: f.ObjectMeta("coder")}
	f.RequireNoError(f.Delete(t.Context(), workspace))
	log, err := io.ReadAll(stream)
	f.RequireNoError(err)
	f.WaitForDeletion(workspace)

	_, whileStopping, _ := strings.Cut(string(log), "ignoring SIGTERM")
	if strings.Contains(string(log), "reached") || !strings.Contains(whileStopping, "tried") || sink.CountDatagrams("agent") > 0 {
		t.Errorf("%d datagrams leaked, and the agent printed:\n%s", sink.CountDatagrams("agent"), log)
	}
}

func TestNothingEntersASandbox(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	f.MustApply(formatPlainPod("neighbor", "exec python3 -m http.server 8080"))
	sandboxtest.ApplyWorkspace(f, "coder", sandboxtest.FormatSandbox("exec python3 -u -m http.server 8080", "terminationGracePeriodSeconds: 1"))
	agent := sandboxtest.WaitForAgent(f, "coder")
	f.WaitForLog(agent, "Serving HTTP")
	neighbor, err := f.WaitForReadyPod(t.Context(), f.Namespace, map[string]string{"app": "neighbor"})
	f.RequireNoError(err)
	pod, err := f.WaitForReadyPod(t.Context(), f.Namespace, map[string]string{"sallyport.dev/workspace": "coder"})
	f.RequireNoError(err)

	sendRequest := func(container testenv.Container, ip string, port int) error {
		url := "http://" + net.JoinHostPort(ip, strconv.Itoa(port))
		output, err := f.Exec(t.Context(), container, "curl", "-s", "--noproxy", "*", "--max-time", "1", url)
		f.RequireNoError(err)
		if output.ExitCode != 0 {
			return fmt.Errorf("curl %s exited with %d", url, output.ExitCode)
		}
		return nil
	}
	otherPod := testenv.Container{Namespace: f.Namespace, Pod: neighbor.Name}
	testenv.WaitUntil(t, func() error { return sendRequest(otherPod, neighbor.Status.PodIP, 8080) })
	f.RequireNoError(sendRequest(agent, pod.Status.PodIP, 8080))
	if sendRequest(otherPod, pod.Status.PodIP, 8080) == nil {
		t.Error("the NetworkPolicy let another pod reach the agent")
	}
	// NetworkPolicy does not apply to the node, so the sidecar must not relay on the pod IP.
	f.RequireNoError(sendRequest(agent, "127.0.0.1", protocol.SidecarPort))
	if sendRequest(agent, pod.Status.PodIP, protocol.SidecarPort) == nil {
		t.Error("the sidecar relays requests on the pod IP")
	}
}

func TestConflictingNetworkPolicyStopsTheAgentUntilItIsFixed(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	const policy = `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: allow-dns}, spec: {podSelector: %s, egress: [{ports: [{port: 53}]}]}}`
	sandboxtest.ApplyWorkspace(f, "coder", sandboxtest.FormatSandbox("trap '' TERM; sleep infinity", "terminationGracePeriodSeconds: 3600"))
	pod := &corev1.Pod{ObjectMeta: f.ObjectMeta(sandboxtest.WaitForAgent(f, "coder").Pod)}

	f.MustApply(fmt.Sprintf(policy, "{}"))
	f.WaitForDeletion(pod) // The manager overrides the grace period of an hour.
	sandboxtest.WaitForReason(f, "coder", "NetworkWidened", "allow-dns")

	sandboxtest.ApplyWorkspace(f, "coder", sandboxtest.FormatSandbox(sandboxtest.IdleScript))
	f.MustApply(fmt.Sprintf(policy, "{matchExpressions: [{key: sallyport.dev/sandbox, operator: DoesNotExist}]}"))
	sandboxtest.WaitForAgent(f, "coder")
}
