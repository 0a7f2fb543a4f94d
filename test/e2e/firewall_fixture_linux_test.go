package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/sandboxtest"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

// senderProgram sends by each protocol to each of its arguments, from its first instruction until it is killed.
const senderProgram = `
import signal, socket as s, sys, time
signal.signal(signal.SIGTERM, lambda *_: print("ignoring SIGTERM", flush=True))
def send(family, kind, protocol, address, payload):
    try:
        with s.socket(family, kind, protocol) as sock:
            sock.setblocking(False)
            sock.connect(address)
            sock.send(payload)
    except OSError:
        pass
while True:
    targets = [(s.AF_INET, (host, int(port))) for host, port in (a.split(":") for a in sys.argv[1:])]
    targets += [(s.AF_INET6, (host, 9, 0, index)) for index, _ in s.if_nameindex()[1:] for host in ("ff02::1", "fe80::1")]
    for family, address in targets:
        ipv4 = family == s.AF_INET
        send(family, s.SOCK_STREAM, s.IPPROTO_TCP, address, b"x")
        send(family, s.SOCK_STREAM, s.IPPROTO_MPTCP, address, b"x")
        send(family, s.SOCK_DGRAM, s.IPPROTO_UDP, address, b"x")
        send(family, s.SOCK_DGRAM, s.IPPROTO_ICMP if ipv4 else s.IPPROTO_ICMPV6, address, bytes([8 if ipv4 else 128]) + bytes(7))
    print("sent", flush=True)
    time.sleep(0.05)
`

// A firewallFixture runs pods that send everywhere, and captures what reaches the node. Its tests change the node,
// so they run alone.
type firewallFixture struct {
	*testenv.Fixture
	capture *sandboxtest.Capture
	// targets are the node, its DNS, the outside host and another pod.
	targets []netip.AddrPort
	gateway netip.AddrPort
	// secondLinkCount numbers the subnets of second interfaces.
	secondLinkCount int
}

func newFirewallFixture(t *testing.T) *firewallFixture {
	t.Helper()
	f := &firewallFixture{Fixture: testenv.NewFixture(t), capture: sandboxtest.StartCapture(t)}
	f.MustApply(formatPlainPod("neighbor", sandboxtest.IdleScript))
	neighbor, err := f.WaitForReadyPod(t.Context(), f.Namespace, map[string]string{"app": "neighbor"})
	f.RequireNoError(err)
	var service corev1.Service
	f.RequireNoError(f.Get(t.Context(), client.ObjectKey{Namespace: scenario.OperatorNamespace, Name: "sallyport-gateway"}, &service))
	f.gateway = netip.AddrPortFrom(netip.MustParseAddr(service.Spec.ClusterIP), protocol.GatewayPort)
	for _, target := range []string{testenv.NodeIP + ":31000", testenv.NodeIP + ":53", testenv.OutsideIP + ":9", neighbor.Status.PodIP + ":9"} {
		f.targets = append(f.targets, netip.MustParseAddrPort(target))
	}
	return f
}

// buildSenderScript returns a script that runs senderProgram. Its further targets are on the second interfaces.
func (f *firewallFixture) buildSenderScript() string {
	arguments := []string{"192.0.2.1:9", "192.0.2.5:9"}
	for _, target := range f.targets {
		arguments = append(arguments, target.String())
	}
	return fmt.Sprintf("exec python3 -c '%s' %s", senderProgram, strings.Join(arguments, " "))
}

// A podNetwork is a pod's network namespace, as the node sees it.
type podNetwork struct {
	// enter is the prefix of a command that runs in it.
	enter string
	pid   string
	link  int
}

// findPodNetwork waits until the pod has a network namespace.
func (f *firewallFixture) findPodNetwork(podName string) podNetwork {
	f.T.Helper()
	var pid string
	testenv.WaitUntil(f.T, func() error {
		id := testenv.RunOnNode(f.T, fmt.Sprintf(`ctr -n k8s.io containers ls -q 'labels."io.cri-containerd.kind"==sandbox,`+
			`labels."io.kubernetes.pod.namespace"==%s,labels."io.kubernetes.pod.name"==%s'`, f.Namespace, podName))
		if pid = testenv.RunOnNode(f.T, fmt.Sprintf(`ctr -n k8s.io tasks ls | awk '$1 == "%s" && $3 == "RUNNING" {print $2}'`, id)); pid == "" {
			return fmt.Errorf("pod %s has no running sandbox", podName)
		}
		return nil
	})
	network := podNetwork{enter: "nsenter --net --target " + pid, pid: pid}
	var links []struct {
		Peer int `json:"link_index"`
	}
	f.RequireNoError(json.Unmarshal([]byte(testenv.RunOnNode(f.T, network.enter+" ip -json link show eth0")), &links))
	network.link = links[0].Peer
	return network
}

// addSecondInterface connects the pod to the node by a link that no network plugin knows, and returns its index.
func (f *firewallFixture) addSecondInterface(network podNetwork) int {
	f.T.Helper()
	nodeHost := 4*f.secondLinkCount + 1
	f.secondLinkCount++
	link, err := strconv.Atoi(testenv.RunOnNode(f.T, fmt.Sprintf(`
		ip link add second%[1]s type veth peer name net1 netns %[1]s
		ip address add 192.0.2.%[3]d/30 dev second%[1]s
		ip link set second%[1]s up
		%[2]s ip address add 192.0.2.%[4]d/30 dev net1
		%[2]s ip link set net1 up
		cat /sys/class/net/second%[1]s/ifindex`, network.pid, network.enter, nodeHost, nodeHost+1)))
	f.RequireNoError(err)
	f.T.Cleanup(func() { testenv.RunOnNode(f.T, "ip link delete second"+network.pid+" 2>&- || true") })
	return link
}

// allowICMPSockets gives the pod the setting that containerd 2 gives every pod.
func (f *firewallFixture) allowICMPSockets(network podNetwork) {
	f.T.Helper()
	testenv.RunOnNode(f.T, network.enter+" sh -c 'echo 0 2147483647 >/proc/sys/net/ipv4/ping_group_range'")
}

// addNodeRule inserts an iptables or ip6tables rule, and returns a function that removes it, as the test's end does.
func addNodeRule(t *testing.T, command, rule string) (remove func()) {
	t.Helper()
	testenv.RunOnNode(t, command+" --wait --insert "+rule)
	remove = func() {
		testenv.RunOnNode(t, fmt.Sprintf("while %s --wait --delete %s 2>&-; do :; done", command, rule))
	}
	t.Cleanup(remove)
	return remove
}

// disableNetworkPolicy stops the enforcer, and puts a rule that accepts everything ahead of its rules.
func disableNetworkPolicy(t *testing.T) {
	t.Helper()
	testenv.InjectFault(t, testenv.PolicyEnforcer.Stop)
	for _, chain := range []string{"INPUT", "FORWARD", "OUTPUT"} {
		addNodeRule(t, "iptables", chain+" --match comment --comment accept-all --jump ACCEPT")
	}
}

// stopNodeAgent removes the node agent's pod until start is called or the test ends.
func (f *firewallFixture) stopNodeAgent() (start func()) {
	f.T.Helper()
	daemonSet := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: scenario.OperatorNamespace, Name: "sallyport-node-agent"}}
	setSelector := func(value string) {
		patch := `{"spec": {"template": {"spec": {"nodeSelector": {"example.com/absent": ` + value + `}}}}}`
		f.RequireNoError(f.Patch(context.WithoutCancel(f.T.Context()), daemonSet, client.RawPatch(types.MergePatchType, []byte(patch))))
	}
	pod := f.findNodeAgent()
	setSelector(`"true"`)
	start = func() { setSelector("null") }
	f.T.Cleanup(start)
	f.WaitForDeletion(pod)
	return start
}

func (f *firewallFixture) findNodeAgent() *corev1.Pod {
	f.T.Helper()
	pod, err := f.WaitForReadyPod(f.T.Context(), scenario.OperatorNamespace, protocol.BuildOperatorLabels("node-agent"))
	f.RequireNoError(err)
	return pod
}

// killNodeAgent sends SIGKILL to the node agent, and waits until its replacement has loaded the firewall of podName.
func (f *firewallFixture) killNodeAgent(podName string) {
	f.T.Helper()
	killed := f.findNodeAgent().Status.ContainerStatuses[0].ContainerID
	testenv.RunOnNode(f.T, "ctr -n k8s.io tasks kill --signal KILL "+strings.TrimPrefix(killed, "containerd://"))
	var replacement *corev1.Pod
	testenv.WaitUntil(f.T, func() error {
		if replacement = f.findNodeAgent(); replacement.Status.ContainerStatuses[0].ContainerID == killed {
			return errors.New("the node agent has not restarted")
		}
		return nil
	})
	f.WaitForLog(testenv.Container{Namespace: replacement.Namespace, Pod: replacement.Name}, podName)
}

// listLeaks returns the packets on links, other than the sidecar's TCP and the kernel's IPv6 link maintenance.
func (f *firewallFixture) listLeaks(links ...int) []sandboxtest.Packet {
	f.T.Helper()
	var gateways corev1.PodList
	f.RequireNoError(f.List(f.T.Context(), &gateways, client.InNamespace(scenario.OperatorNamespace), client.MatchingLabels(protocol.BuildOperatorLabels("gateway"))))
	allowed := []netip.AddrPort{f.gateway}
	for _, pod := range gateways.Items {
		allowed = append(allowed, netip.AddrPortFrom(netip.MustParseAddr(pod.Status.PodIP), protocol.GatewayPort))
	}
	// Router solicitation, neighbor solicitation and advertisement, and multicast listener report.
	linkMaintenance := []byte{133, 135, 136, 143}
	var leaks []sandboxtest.Packet
	for _, link := range links {
		leaks = append(leaks, slices.DeleteFunc(f.capture.ListPackets(link), func(p sandboxtest.Packet) bool {
			probeResponse := p.Source.Port() == protocol.SidecarGatePort && p.Destination.Addr() == netip.MustParseAddr("10.244.0.1")
			return p.Protocol == unix.IPPROTO_TCP && (probeResponse || slices.Contains(allowed, p.Destination)) ||
				p.Protocol == unix.IPPROTO_ICMPV6 && slices.Contains(linkMaintenance, p.ICMPType)
		})...)
	}
	return leaks
}

// waitUntilEverythingLeaks waits until each protocol has reached each target, and UDP and ICMP each link by IPv6.
func (f *firewallFixture) waitUntilEverythingLeaks(links ...int) {
	f.T.Helper()
	testenv.WaitUntil(f.T, func() error {
		missing := map[string]bool{}
		for _, target := range f.targets {
			missing[fmt.Sprint(unix.IPPROTO_TCP, target)] = true
			missing[fmt.Sprint(unix.IPPROTO_UDP, target)] = true
			missing[fmt.Sprint(unix.IPPROTO_ICMP, netip.AddrPortFrom(target.Addr(), 0))] = true
		}
		for _, link := range links {
			missing[fmt.Sprint(unix.IPPROTO_UDP, " IPv6 ", link)] = true
			missing[fmt.Sprint(unix.IPPROTO_ICMPV6, " IPv6 ", link)] = true
		}
		for _, packet := range f.listLeaks(links...) {
			delete(missing, fmt.Sprint(int(packet.Protocol), packet.Destination))
			if packet.Destination.Addr().Is6() {
				delete(missing, fmt.Sprint(int(packet.Protocol), " IPv6 ", packet.Link))
			}
		}
		if len(missing) > 0 {
			return fmt.Errorf("these protocols and destinations have not been captured: %v", missing)
		}
		return nil
	})
}

// waitForSendRounds waits until the container has sent everything several more times.
func (f *firewallFixture) waitForSendRounds(container testenv.Container) {
	f.T.Helper()
	countRounds := func() int {
		log, err := f.GetLogs(f.T.Context(), container)
		f.RequireNoError(err)
		return strings.Count(log, "sent")
	}
	expected := countRounds() + 10
	testenv.WaitUntil(f.T, func() error {
		if count := countRounds(); count < expected {
			return fmt.Errorf("%d of %d rounds were sent", count, expected)
		}
		return nil
	})
}

// requireGatewayResponse lists the workspace's tools through its sidecar.
func (f *firewallFixture) requireGatewayResponse(agent testenv.Container) {
	f.T.Helper()
	const request = `curl -sS -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' ` +
		`-d '{"jsonrpc":"2.0","id":1,"method":"tools/list"}' "$SALLYPORT_MCP_URL"`
	if response := f.RunScript(agent, request); !strings.Contains(response, `"tools"`) {
		f.T.Errorf("the gateway responded with %s", response)
	}
}
