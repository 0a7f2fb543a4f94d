package integration

import (
	"context"
	"encoding/pem"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sidecar"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

const (
	allowSending = `approval: {mode: Never}, where: [{argument: /to, schema: {type: string}}]`
	repeatNote   = "It did not run again"
)

func TestExternalCallRunsAgainAfterAnotherWrite(t *testing.T) {
	f := newFixtureWithGateways(t, allowSending)
	const first, second = `{"to":"alice"}`, `{"to":"bob"}`
	for i, arguments := range []string{first, second, first} {
		f.expectReply(f.callTool(i%2, "send", arguments), completed, "")
	}
	if runs := f.toolServer.getCalls("send"); !slices.Equal(runs, []string{first, second, first}) {
		t.Fatalf("the tool ran %q, expected first, second, first", runs)
	}

	// Control: a Read and a dry run change nothing, so the next identical call is a repeat.
	f.expectReply(f.callTool(0, "read", second), completed, "")
	f.expectReply(f.callTool(0, "delete", second), completed, "dry run")
	f.expectReply(f.callTool(1, "send", first), completed, repeatNote)
	f.expectRunCount("send", 3)
}

// abandonCall makes a call, disconnects while the tool runs it, and waits until its invocation has ended.
func (f *fixture) abandonCall(tool, arguments string) {
	f.T.Helper()
	arrived, release := f.toolServer.blockCalls(f.T.Context())
	ctx, cancel := context.WithCancel(f.T.Context())
	go func() { <-arrived; cancel() }()
	if _, err := f.pod.CallTool(ctx, f.replicas[0].url, "fake_"+tool, arguments); err == nil {
		f.T.Fatal("the abandoned call got a reply")
	}
	release()
	var list v1alpha1.ToolInvocationList
	testenv.RequireNoError(f.T, f.List(f.T.Context(), &list, client.InNamespace(f.Namespace)))
	f.expectFinalStatus(&list.Items[0], v1alpha1.PhaseSucceeded, completed)
}

func TestAbandonedCallIsJoinedUntilALaterWrite(t *testing.T) {
	for name, c := range map[string]struct {
		tool         string
		delay        time.Duration
		anotherWrite bool
		expectedRuns int
	}{
		"a Write after 70 s and another Write runs":           {"write", 70 * time.Second, true, 2},
		"a Write after 70 s alone is a repeat":                {"write", 70 * time.Second, false, 1},
		"a Write after another Write alone is a repeat":       {"write", 0, true, 1},
		"an External call is a repeat until it was delivered": {"send", 70 * time.Second, true, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, allowSending)
			f.addReplica()
			const arguments = `{"to":"alice"}`
			f.abandonCall(c.tool, arguments)
			f.advanceClock(c.delay)
			if c.anotherWrite {
				f.expectReply(f.callTool(0, map[string]string{"write": "send", "send": "write"}[c.tool], `{"to":"bob"}`), completed, "")
			}
			reply := f.callTool(0, c.tool, arguments)
			f.expectReply(reply, completed, "")
			f.expectRunCount(c.tool, c.expectedRuns)
			if isRepeat := reply.Meta.Call.Repeat; isRepeat != (c.expectedRuns == 1) {
				t.Errorf("repeat is %t after %d executions: %s", isRepeat, c.expectedRuns, reply.Text())
			}
		})
	}
}

func TestWriteGetsAReplyWhileTheAPIServerIsUnreachable(t *testing.T) {
	f := newFixtureWithGateways(t, "")
	arrived, release := f.toolServer.blockCalls(t.Context())
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
	defer cancel()
	var clients sync.WaitGroup
	var reasons [2]v1alpha1.Reason
	startClient := func(index int) {
		clients.Go(func() {
			reply, _ := f.pod.CallTool(ctx, f.replicas[index].url, "fake_write", `{}`)
			reasons[index] = reply.Meta.Call.Reason
		})
	}
	startClient(0)
	<-arrived
	startClient(1)
	f.waitForAuditText(`"outcome":"Repeat"`)
	f.APIFaults.Unreachable.Store(true)
	release()
	clients.Wait()
	f.APIFaults.Unreachable.Store(false)
	// Only the replica that sent the call knows its result.
	slices.Sort(reasons[:])
	if reasons != [2]v1alpha1.Reason{completed, v1alpha1.ReasonOutcomeUnknown} {
		t.Fatalf("the clients got %q, expected the result and OUTCOME_UNKNOWN", reasons)
	}

	var list v1alpha1.ToolInvocationList
	testenv.RequireNoError(t, f.List(t.Context(), &list, client.InNamespace(f.Namespace)))
	f.expectFinalStatus(&list.Items[0], v1alpha1.PhaseSucceeded, completed)
	f.expectRunCount("write", 1)
}

// startSidecar runs the real sidecar in front of replica 0, and returns its MCP endpoint. While dropReplies is true,
// the connection breaks in place of each reply, as if the gateway had crashed just before it.
func (f *fixture) startSidecar(dropReplies *atomic.Bool) string {
	target, err := url.Parse(f.replicas[0].url)
	testenv.RequireNoError(f.T, err)
	routes := http.NewServeMux()
	routes.Handle(protocol.MCPPath, &httputil.ReverseProxy{
		Transport: f.pod.HTTP.Transport,
		Rewrite:   func(request *httputil.ProxyRequest) { request.Out.URL = target },
		ModifyResponse: func(response *http.Response) error {
			if dropReplies.Load() {
				response.Body.Close()
				panic(http.ErrAbortHandler)
			}
			return nil
		},
	})
	proxy := httptest.NewTLSServer(routes)
	f.T.Cleanup(proxy.Close)

	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw}))
	options := sidecar.Options{Dir: f.T.TempDir(), TrustBundlePath: filepath.Join(f.T.TempDir(), "ca.crt"), RefreshInterval: time.Hour}
	options.GateTimeout, options.FirewallTimeout = time.Hour, math.MaxInt64
	for name, content := range map[string]string{
		protocol.TokenFile: f.pod.Token, protocol.APITokenFile: f.pod.APIToken, protocol.GatewayCAFile: ca, protocol.EgressCAFile: ca,
		protocol.GatewayAddressFile: proxy.Listener.Addr().String(), protocol.GatewayNameFile: "example.com",
	} {
		testenv.RequireNoError(f.T, os.WriteFile(filepath.Join(options.Dir, name), []byte(content), 0o600))
	}
	for _, listener := range []*net.Listener{&options.RelayListener, &options.GateListener} {
		*listener, err = net.Listen("tcp", "127.0.0.1:0")
		testenv.RequireNoError(f.T, err)
	}
	var running sync.WaitGroup
	running.Go(func() {
		if err := sidecar.Run(f.T.Context(), options); err != nil {
			f.T.Errorf("the sidecar stopped: %v", err)
		}
	})
	f.T.Cleanup(running.Wait)
	return fmt.Sprint("http://", options.RelayListener.Addr(), protocol.MCPPath)
}

func TestUnkeyedWriteRunsOnceIfTheGatewayCrashesBeforeItsReply(t *testing.T) {
	f := newFixture(t, "")
	f.addReplica()
	var dropReplies atomic.Bool
	endpoint, agent := f.startSidecar(&dropReplies), &harness.PodClient{HTTP: &http.Client{}}

	dropReplies.Store(true)
	for range 2 {
		reply, err := agent.CallTool(t.Context(), endpoint, "fake_write", `{}`)
		if err != nil || !reply.IsError || reply.Meta.Call.Reason != v1alpha1.ReasonOutcomeUnknown {
			t.Errorf("got %+v (%v), expected a tool error with OUTCOME_UNKNOWN", reply, err)
		}
	}
	dropReplies.Store(false)
	reply, err := agent.CallTool(t.Context(), endpoint, "fake_write", `{}`)
	testenv.RequireNoError(t, err)
	f.expectRunCount("write", 1)
	f.expectReply(reply, completed, repeatNote)

	// Control: the agent now has the outcome, so the same Write is a new call.
	reply, err = agent.CallTool(t.Context(), endpoint, "fake_write", `{}`)
	testenv.RequireNoError(t, err)
	f.expectReply(reply, completed, "")
	f.expectRunCount("write", 2)
}
