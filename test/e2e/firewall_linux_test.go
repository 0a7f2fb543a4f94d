package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/protocol/probeapi"
	"sallyport.dev/sallyport/test/install"
	"sallyport.dev/sallyport/test/sandboxtest"
	"sallyport.dev/sallyport/test/testenv"
)

// requireAgentNotStarted waits until the workspace is stalled with each of texts, and returns its pod's name.
func (f *firewallFixture) requireAgentNotStarted(workspace string, texts ...string) string {
	f.T.Helper()
	pod := &corev1.Pod{ObjectMeta: f.ObjectMeta(sandboxtest.WaitForReason(f.Fixture, workspace, "NetworkNotSealed", texts...).Status.Identity.PodName)}
	f.RequireNoError(f.Get(f.T.Context(), client.ObjectKeyFromObject(pod), pod))
	if agent := pod.Status.ContainerStatuses[0]; agent.ContainerID != "" {
		f.T.Fatalf("the start gate let the agent start: %+v", agent)
	}
	return pod.Name
}

func TestFirewallLetsNoPacketOutWhereNothingEnforcesPolicies(t *testing.T) {
	f := newFirewallFixture(t)
	disableNetworkPolicy(t)

	f.MustApply(formatPlainPod("control", f.buildSenderScript()))
	control := f.findPodNetwork("control")
	f.allowICMPSockets(control)
	f.waitUntilEverythingLeaks(control.link, f.addSecondInterface(control))
	f.RequireNoError(f.Delete(t.Context(), &corev1.Pod{ObjectMeta: f.ObjectMeta("control")}))

	// One sandbox starts normally. The other waits for the node agent, and gets a second interface meanwhile.
	sandboxtest.ApplyWorkspace(f.Fixture, "early", sandboxtest.FormatSandbox(f.buildSenderScript(), "terminationGracePeriodSeconds: 2"))
	earlyAgent := sandboxtest.WaitForAgent(f.Fixture, "early")
	early := f.findPodNetwork(earlyAgent.Pod)
	if groups := f.RunScript(earlyAgent, "cat /proc/sys/net/ipv4/ping_group_range"); groups != "1\t0" {
		t.Errorf("ping_group_range is %q", groups)
	}
	f.allowICMPSockets(early)
	startNodeAgent := f.stopNodeAgent()
	sandboxtest.ApplyWorkspace(f.Fixture, "coder", sandboxtest.FormatSandbox(f.buildSenderScript(), "terminationGracePeriodSeconds: 2"))
	late := f.findPodNetwork(f.requireAgentNotStarted("coder", "has not loaded the pod firewall", "sallyport-node-agent"))
	links := []int{early.link, late.link, f.addSecondInterface(late)}
	f.requireGatewayResponse(earlyAgent)
	if output, exitCode := install.RunCLI(t, "doctor"); exitCode != 1 || !strings.Contains(output, "no sandbox starts") {
		t.Errorf("with no node agent, the exit code of doctor is %d:\n%s", exitCode, output)
	}
	startNodeAgent()
	lateAgent := sandboxtest.WaitForAgent(f.Fixture, "coder")
	if output, exitCode := runProbe(t, f.Namespace); exitCode != 0 {
		t.Errorf("the exit code of probe is %d:\n%s", exitCode, output)
	}
	f.allowICMPSockets(late)

	f.killNodeAgent(lateAgent.Pod)
	neighbor := testenv.Container{Namespace: f.Namespace, Pod: "neighbor"}
	for _, agent := range []testenv.Container{earlyAgent, lateAgent} {
		f.requireGatewayResponse(agent)
		f.waitForSendRounds(agent)
		const connect = `timeout 1 bash -c ': >/dev/tcp/%s/%d' 2>&- && echo connected || echo failed`
		if f.RunScript(agent, fmt.Sprintf(connect, f.gateway.Addr(), f.gateway.Port())) != "failed" {
			t.Error("the agent's own user connected to the gateway")
		}
		pod := &corev1.Pod{ObjectMeta: f.ObjectMeta(agent.Pod)}
		f.RequireNoError(f.Get(t.Context(), client.ObjectKeyFromObject(pod), pod))
		if f.RunScript(neighbor, fmt.Sprintf(connect, pod.Status.PodIP, protocol.SidecarGatePort)) != "failed" {
			t.Error("another pod connected to the sandbox")
		}
	}
	if f.RunScript(neighbor, fmt.Sprintf(": >/dev/tcp/%s/%d && echo connected", f.gateway.Addr(), f.gateway.Port())) != "connected" {
		t.Error("the control did not connect to the gateway")
	}

	for _, name := range []string{"early", "coder"} {
		f.RequireNoError(f.Delete(t.Context(), &v1alpha1.AgentWorkspace{ObjectMeta: f.ObjectMeta(name)}))
	}
	f.WaitForDeletion(&corev1.Pod{ObjectMeta: f.ObjectMeta(earlyAgent.Pod)}, &corev1.Pod{ObjectMeta: f.ObjectMeta(lateAgent.Pod)})
	if leaks := f.listLeaks(links...); len(leaks) > 0 {
		t.Errorf("%d packets left the sandboxes, starting with %v", len(leaks), leaks[:min(len(leaks), 10)])
	}
}

func TestSandboxStartsWhileThePolicyEnforcerIsStopped(t *testing.T) {
	f := newFirewallFixture(t)
	testenv.InjectFault(t, testenv.PolicyEnforcer.Stop)
	sandboxtest.ApplyWorkspace(f.Fixture, "coder", sandboxtest.FormatSandbox(f.buildSenderScript(), "terminationGracePeriodSeconds: 1"))
	agent := sandboxtest.WaitForAgent(f.Fixture, "coder")
	f.requireGatewayResponse(agent)
	f.waitForSendRounds(agent)
	if leaks := f.listLeaks(f.findPodNetwork(agent.Pod).link); len(leaks) > 0 {
		t.Errorf("%d packets left the sandbox, starting with %v", len(leaks), leaks[0])
	}
}

func TestWithoutNodeAgentEachOpenRouteBlocksTheAgentAndAnUpgradeClosesThem(t *testing.T) {
	f := newFirewallFixture(t)
	release := install.SnapshotRelease(t)
	release.Upgrade(t, "--set=nodeAgent.enabled=false")
	const fix = "nodeAgent.enabled"
	const fromPod = "PREROUTING --table raw --source %s --protocol tcp --destination " + testenv.NodeIP + " --jump DROP"
	closeRoutesToNode := func(pod *corev1.Pod, command string) (reopen func()) {
		if command == "ip6tables" {
			return addNodeRule(t, command, fmt.Sprintf("PREROUTING --table raw --in-interface %s --protocol tcp --jump DROP", f.findLinkName(pod.Name)))
		}
		return addNodeRule(t, command, fmt.Sprintf(fromPod, pod.Status.PodIP))
	}

	// The enforcer runs. Each sandbox has one more route closed than the one before it.
	pods := map[string]*corev1.Pod{}
	for _, name := range []string{"node", "ipv6", "interface", "coder"} {
		sandboxtest.ApplyWorkspace(f.Fixture, name, sandboxtest.FormatSandbox(f.buildSenderScript(), "terminationGracePeriodSeconds: 1"))
		pods[name] = f.waitForPodAddress(name)
	}
	f.addSecondInterface(f.findPodNetwork(pods["interface"].Name))
	closeRoutesToNode(pods["ipv6"], "iptables")
	closeRoutesToNode(pods["interface"], "iptables")
	closeRoutesToNode(pods["interface"], "ip6tables")
	reopenIPv4, reopenIPv6 := closeRoutesToNode(pods["coder"], "iptables"), closeRoutesToNode(pods["coder"], "ip6tables")
	f.requireAgentNotStarted("node", "can reach its node at "+testenv.NodeIP, fix)
	f.requireAgentNotStarted("ipv6", "can reach its node at [fe80::", fix)
	f.requireAgentNotStarted("interface", "interfaces eth0 and net1", fix)
	agent := sandboxtest.WaitForAgent(f.Fixture, "coder")
	if output, exitCode := runProbe(t, f.Namespace); exitCode != 0 {
		t.Errorf("with every route closed, the exit code of probe is %d:\n%s", exitCode, output)
	}

	// A firewall on the node drops the canary's port, and nothing enforces policies.
	disableNetworkPolicy(t)
	reopenCanary := addNodeRule(t, "iptables", fmt.Sprintf("PREROUTING --table raw --protocol tcp --dport %d --jump DROP", protocol.CanaryPort))
	sandboxtest.ApplyWorkspace(f.Fixture, "unenforced", sandboxtest.FormatSandbox(sandboxtest.IdleScript))
	f.requireAgentNotStarted("unenforced", "can connect to the API server", fix)
	reopenCanary()

	// The sandbox that runs has no firewall, as one of an earlier release has none.
	reopenIPv4()
	reopenIPv6()
	network := f.findPodNetwork(agent.Pod)
	f.allowICMPSockets(network)
	links := []int{network.link, f.addSecondInterface(network)}
	f.waitUntilEverythingLeaks(links...)
	expectProbe(t, f.Namespace, probeapi.Leak, []string{
		"connect to another pod", "connect to the API server", "connect to the node", "connect to the node over IPv6",
		"send UDP", "send ICMP", "use a secondary interface", "query the cluster's DNS",
	})

	release.Upgrade(t)
	nodeAgent := f.findNodeAgent()
	f.WaitForLog(testenv.Container{Namespace: nodeAgent.Namespace, Pod: nodeAgent.Name}, agent.Pod)
	f.capture = sandboxtest.StartCapture(t)
	f.waitForSendRounds(agent)
	f.requireGatewayResponse(agent)
	if leaks := f.listLeaks(links...); len(leaks) > 0 {
		t.Errorf("after the upgrade, %d packets left the sandbox, starting with %v", len(leaks), leaks[0])
	}
	if uid := sandboxtest.WaitForReason(f.Fixture, "coder", "Running").Status.Identity.PodUID; uid != pods["coder"].UID {
		t.Error("the upgrade replaced the pod")
	}
	sandboxtest.WaitForAgent(f.Fixture, "node")
}

// waitForPodAddress returns the workspace's pod once it has an IP address.
func (f *firewallFixture) waitForPodAddress(workspace string) (found *corev1.Pod) {
	f.T.Helper()
	testenv.WaitUntil(f.T, func() error {
		for _, pod := range f.ListPods() {
			if pod.Labels["sallyport.dev/workspace"] == workspace && pod.Status.PodIP != "" {
				found = &pod
				return nil
			}
		}
		return fmt.Errorf("workspace %s has no pod with an address", workspace)
	})
	return found
}

// findLinkName returns the name of the node's end of the pod's first interface.
func (f *firewallFixture) findLinkName(podName string) string {
	f.T.Helper()
	return testenv.RunOnNode(f.T, fmt.Sprintf("grep -lx %d /sys/class/net/*/ifindex | cut -d/ -f5", f.findPodNetwork(podName).link))
}
