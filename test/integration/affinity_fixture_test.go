package integration

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/externalhost"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/statefulserver"
	"sallyport.dev/sallyport/test/testenv"
)

// gatewayServiceLock is held by the one test that sets the endpoints of the gateway's Service.
var gatewayServiceLock sync.Mutex

// affinityFixture is a fixture whose two gateways are processes and know of each other. Its pod sends each request to
// the replica that the test names, as a sidecar that dials only the Service may.
type affinityFixture struct {
	*fixture
	gateways []*harness.Gateway
	// owner and other are indexes of gateways and of replicas. Without an owner, replica 0 would run applied invocations.
	owner, other int
	stateful     *statefulserver.Server
	// host is the address of a plain HTTP egress host, and hostHandler its current handler.
	host        string
	hostHandler *atomic.Pointer[http.HandlerFunc]
}

// newAffinityFixture returns a fixture whose grant on the fake server, and whose egress rule, have the fields ruleFields.
func newAffinityFixture(t *testing.T, ruleFields string) *affinityFixture {
	t.Helper()
	f := &affinityFixture{fixture: newFixture(t, ruleFields), stateful: statefulserver.New(), owner: 1, other: 0}
	f.hostHandler = new(atomic.Pointer[http.HandlerFunc])
	gatewayServiceLock.Lock()
	t.Cleanup(gatewayServiceLock.Unlock)
	f.startServers(ruleFields)
	for ordinal := range 2 {
		gateway, err := f.Harness.StartGateway(t.Context(), ordinal, "--watch-namespace="+f.Namespace, "--allowed-range=127.0.0.1")
		testenv.RequireNoError(t, err)
		t.Cleanup(gateway.Kill)
		f.gateways, f.replicas = append(f.gateways, gateway), append(f.replicas, replica{url: gateway.URL()})
	}
	t.Cleanup(func() { _ = f.Harness.SetReadyGateways(context.WithoutCancel(t.Context())) })
	f.setReadyReplicas(f.owner)
	f.waitUntilOwnedBy(f.owner, 0, 1)
	f.setReadyReplicas(0, 1)
	f.waitUntilHealthy(0, 1)
	return f
}

// forSubtest returns a copy of f that reports failures to t.
func (f *affinityFixture) forSubtest(t *testing.T) *affinityFixture {
	subtest := *f
	subtest.fixture = f.fixture.forSubtest(t)
	return &subtest
}

func (f *affinityFixture) startServers(ruleFields string) {
	address, err := f.Harness.CreateService(f.T.Context(), f.Namespace, "stateful")
	testenv.RequireNoError(f.T, err)
	listener, err := net.Listen("tcp", address)
	testenv.RequireNoError(f.T, err)
	f.T.Cleanup(externalhost.Serve(listener, f.stateful))

	f.setHostHandler(func(http.ResponseWriter, *http.Request) {})
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*f.hostHandler.Load())(w, r) }))
	f.T.Cleanup(func() { _ = host.Config.Close() })
	f.host = host.Listener.Addr().String()
	egress := fmt.Sprintf("egress: [{name: host, host: 127.0.0.1, port: %d, tls: None, methods: [GET, POST], effect: Read, content: Trusted, %s}], ",
		host.Listener.Addr().(*net.TCPAddr).Port, ruleFields)
	f.MustApply(strings.Replace(workspaceManifest, "spec: {", "spec: {"+egress, 1),
		testenv.FormatManifest("ToolServer", "stateful", "{mcp: {serviceRef: {name: stateful, port: 8080}}, tools: "+statefulserver.Tools+"}"),
		testenv.FormatManifest("ToolGrant", "stateful", "{workspaces: {names: [agent]}, serverRef: {name: stateful}, rules: [{name: all, tools: [read, write, remove]}]}"))
}

func (f *affinityFixture) setHostHandler(handler http.HandlerFunc) { f.hostHandler.Store(&handler) }

func (f *affinityFixture) setReadyReplicas(indexes ...int) {
	f.T.Helper()
	var ready []*harness.Gateway
	for _, index := range indexes {
		ready = append(ready, f.gateways[index])
	}
	testenv.RequireNoError(f.T, f.Harness.SetReadyGateways(f.T.Context(), ready...))
}

// sendGet returns the status and body of a GET of path, with the pod's token, on the replica with index.
func (f *affinityFixture) sendGet(index int, path string) (int, string) {
	request, err := http.NewRequestWithContext(f.T.Context(), http.MethodGet, strings.TrimSuffix(f.replicas[index].url, protocol.MCPPath)+path, nil)
	testenv.RequireNoError(f.T, err)
	request.Header = f.pod.NewHeader()
	return readResponse(f.pod.HTTP.Do(request))
}

// readResponse returns the status and body of response, or 0 and the text of err.
func readResponse(response *http.Response, err error) (int, string) {
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(body)
}

func (f *affinityFixture) getOwnerAddress(index int) string {
	_, address := f.sendGet(index, protocol.OwnerPath)
	return address
}

func (f *affinityFixture) waitUntilHealthy(indexes ...int) {
	f.T.Helper()
	for _, index := range indexes {
		testenv.WaitUntil(f.T, func() error {
			if status, body := f.sendGet(index, protocol.ReplicaHealthPath); status != http.StatusOK {
				return fmt.Errorf("the health probe of replica %d returned %d %s", index, status, body)
			}
			return nil
		})
	}
}

// waitUntilOwnedBy waits until the workspace's annotation names the replica owner, and each of observers agrees.
func (f *affinityFixture) waitUntilOwnedBy(owner int, observers ...int) {
	f.T.Helper()
	testenv.WaitUntil(f.T, func() error {
		for _, index := range observers {
			if address := f.getOwnerAddress(index); !strings.HasPrefix(address, f.gateways[owner].Host+":") {
				return fmt.Errorf("replica %d reports owner %q, expected replica %d", index, address, owner)
			}
		}
		if err := f.pod.SendRequest(f.T.Context(), f.replicas[owner].url, "tools/list", `{}`, new(any)); err != nil {
			return err
		}
		if recorded := f.getWorkspace().Annotations[v1alpha1.GatewayReplicaAnnotation]; recorded != f.gateways[owner].Name() {
			return fmt.Errorf("the annotation names %q, expected replica %d", recorded, owner)
		}
		return nil
	})
}

// expectStatefulCall calls tool of the stateful server through the replica with index.
func (f *affinityFixture) expectStatefulCall(index int, tool, expectedText string, expectReplaced bool) {
	f.T.Helper()
	reply, err := f.pod.CallTool(f.T.Context(), f.replicas[index].url, "stateful_"+tool, `{}`)
	testenv.RequireNoError(f.T, err)
	f.expectStatefulReply(reply, expectedText, expectReplaced)
}

func (f *affinityFixture) expectStatefulReply(reply scenario.Reply, expectedText string, expectReplaced bool) {
	f.T.Helper()
	f.expectReply(reply, completed, expectedText)
	if reply.Meta.Call.SessionReplaced != expectReplaced || strings.Contains(reply.Text(), "was replaced") != expectReplaced {
		f.T.Fatalf("got sessionReplaced=%t with %q, expected %t", reply.Meta.Call.SessionReplaced, reply.Text(), expectReplaced)
	}
}
