package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/externalhost"
	"sallyport.dev/sallyport/test/sandboxtest"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/statefulserver"
	"sallyport.dev/sallyport/test/testenv"
)

// This test replaces a gateway pod, so it does not run in parallel with other tests.
func TestSidecarKeepsOneSessionAndFailsOver(t *testing.T) {
	ctx, f, server := t.Context(), testenv.NewFixture(t), statefulserver.New()
	f.MustApply(testenv.FormatManifest("ToolServer", "stateful", fmt.Sprintf(`{mcp: {url: "https://mcp.outside.test:%d"}, tools: %s}`, externalhost.Start(t, server), statefulserver.Tools)))
	f.MustApply(testenv.FormatManifest("ToolGrant", "stateful", "{workspaces: {names: [agent]}, serverRef: {name: stateful}, rules: [{name: all, tools: [read, write]}]}"))
	sandboxtest.ApplyWorkspace(f, "agent", "subject: ada@example.com", "inputs: Trusted", sandboxtest.FormatSandbox(sandboxtest.IdleScript))
	agent, err := scenario.WaitForAgent(ctx, f.Cluster, f.Namespace, "agent")
	f.RequireNoError(err)

	var callCount, replacedCount int
	callTool := func() string {
		t.Helper()
		callCount++
		reply, err := agent.CallTool(ctx, []string{"stateful_read", "stateful_write"}[callCount%2], fmt.Sprintf(`{"number":%d}`, callCount))
		if err != nil || reply.IsError {
			t.Fatalf("call %d returned %q (error: %v)", callCount, reply.Text(), err)
		}
		if reply.Meta.Call.SessionReplaced {
			replacedCount++
		}
		return reply.Text()
	}
	// waitUntilConnectedToOwner makes calls until the sidecar has a connection to the pod IP of the recorded owner.
	waitUntilConnectedToOwner := func() *corev1.Pod {
		owner := &corev1.Pod{}
		testenv.WaitUntil(t, func() error {
			callTool()
			name := sandboxtest.WaitForReason(f, "agent", "Running").Annotations[v1alpha1.GatewayReplicaAnnotation]
			if err := f.Get(ctx, client.ObjectKey{Namespace: scenario.OperatorNamespace, Name: name}, owner); err != nil {
				return err
			}
			ip := netip.MustParseAddr(owner.Status.PodIP).As4()
			established := fmt.Sprintf(" %02X%02X%02X%02X:%04X 01 ", ip[3], ip[2], ip[1], ip[0], protocol.GatewayPort)
			if sockets := f.RunScript(agent.Container, "cat /proc/net/tcp"); !strings.Contains(sockets, established) {
				return fmt.Errorf("the pod has no connection to %s at %s:\n%s", name, owner.Status.PodIP, sockets)
			}
			return nil
		})
		return owner
	}

	// Each pause outlasts the sidecar's idle connections.
	for range 3 {
		if text := callTool(); text != fmt.Sprintf("call %d of session 1", callCount) {
			t.Fatalf("call %d returned %q", callCount, text)
		}
		time.Sleep(6 * time.Second)
	}
	first := waitUntilConnectedToOwner()

	f.RequireNoError(f.Delete(ctx, first))
	testenv.WaitUntil(t, func() error {
		callTool()
		var pod corev1.Pod
		if err := f.Get(ctx, client.ObjectKeyFromObject(first), &pod); err != nil {
			return err
		}
		if pod.UID == first.UID || !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}) {
			return errors.New("the owner's pod has not been replaced")
		}
		return nil
	})
	if second := waitUntilConnectedToOwner(); second.Name == first.Name {
		t.Errorf("the workspace moved back to %s", first.Name)
	}
	if text := callTool(); !strings.HasSuffix(text, "of session 2") || replacedCount != 1 || server.CallCount() != callCount {
		t.Errorf("the last call returned %q, %d results reported a replaced session, and %d of %d calls ran; expected session 2, 1 and all",
			text, replacedCount, server.CallCount(), callCount)
	}
}
