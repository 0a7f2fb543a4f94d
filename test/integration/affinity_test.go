package integration

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

func TestWorkspaceHasOneSessionWithTwoGateways(t *testing.T) {
	f := newAffinityFixture(t, "")
	f.expectStatefulCall(f.other, "read", "call 1 of session 1", false)
	// The server closes a session whose pings fail during this pause.
	time.Sleep(6 * time.Second)
	f.expectStatefulCall(f.owner, "read", "call 2 of session 1", false)
	f.expectStatefulCall(f.other, "write", "call 3 of session 1", false)

	applied := f.newInvocation("applied", "write", `{"from":"kubectl"}`)
	applied.Spec.ServerRef.Name = "stateful"
	f.expectFinalStatus(f.createInvocation(applied), v1alpha1.PhaseSucceeded, completed)
	if replica := applied.Status.Execution.Replica; replica != f.gateways[f.owner].Name() {
		t.Errorf("%s ran the applied invocation, expected the owner", replica)
	}

	approved := make(chan scenario.Reply, 1)
	go func() {
		reply, _ := f.pod.CallTool(t.Context(), f.replicas[f.other].url, "stateful_remove", `{"page":1}`)
		approved <- reply
	}()
	f.approveInvocation(f.waitForPending("page"))
	f.expectStatefulReply(<-approved, "call 5 of session 1", false)
}

func TestResultReportsAReplacedSession(t *testing.T) {
	f := newAffinityFixture(t, "")
	f.expectStatefulCall(f.owner, "read", "call 1 of session 1", false)

	// The server ends the session.
	testenv.RequireNoError(t, f.stateful.ListOpenSessions()[0].Close())
	f.expectStatefulCall(f.other, "write", "call 1 of session 2", true)
	f.expectStatefulCall(f.other, "read", "call 2 of session 2", false)

	// The owner is killed, and is still a ready endpoint.
	testenv.WaitUntil(t, func() error {
		if f.getWorkspace().Annotations[v1alpha1.SessionsAnnotation] != f.Namespace+"/stateful" {
			return errors.New("the session is not recorded")
		}
		return nil
	})
	f.killOwner()
	f.expectStatefulCall(f.other, "read", "call 1 of session 3", true)
	f.expectStatefulCall(f.other, "write", "call 2 of session 3", false)

	// It restarts, and the workspace keeps its new owner.
	f.waitUntilOwnedBy(f.other, f.other)
	testenv.RequireNoError(t, f.gateways[f.owner].Start(t.Context()))
	f.waitUntilHealthy(f.owner)
	f.expectStatefulCall(f.owner, "read", "call 3 of session 3", false)

	// The session ends with the workspace.
	testenv.RequireNoError(t, f.Delete(t.Context(), f.getWorkspace()))
	testenv.WaitUntil(t, func() error {
		_ = f.Patch(t.Context(), &v1alpha1.AgentWorkspace{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "agent"}},
			client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))
		if count := len(f.stateful.ListOpenSessions()); count > 0 {
			return fmt.Errorf("the server has %d open sessions", count)
		}
		return nil
	})
}

// killOwner kills the owner, and waits until the other replica has noticed that its connections to it are closed.
func (f *affinityFixture) killOwner() {
	f.gateways[f.owner].Kill()
	testenv.WaitUntil(f.T, func() error {
		return f.pod.SendRequest(f.T.Context(), f.replicas[f.other].url, "tools/list", `{}`, new(any))
	})
}

// proxyConnection is a sidecar's connection to one replica.
type proxyConnection struct {
	net.Conn
	responses *bufio.Reader
}

func (f *affinityFixture) dialReplica(index int) proxyConnection {
	f.T.Helper()
	config, err := f.Harness.NewTLSConfig(f.T.Context(), protocol.GatewayService)
	testenv.RequireNoError(f.T, err)
	conn, err := tls.DialWithDialer(f.pod.Dialer, "tcp", net.JoinHostPort(f.gateways[index].Host, strconv.Itoa(protocol.GatewayPort)), config)
	testenv.RequireNoError(f.T, err)
	f.T.Cleanup(func() { _ = conn.Close() })
	testenv.RequireNoError(f.T, conn.SetDeadline(time.Now().Add(testenv.Timeout)))
	return proxyConnection{conn, bufio.NewReader(conn)}
}

// sendProxyRequest sends a request in absolute form, with the header lines extraHeaders, for the egress host.
func (f *affinityFixture) sendProxyRequest(conn proxyConnection, method, extraHeaders string) (int, string) {
	fmt.Fprintf(conn, "%s http://%s/a%%2Db?c=d HTTP/1.1\r\nHost: %[2]s\r\n%s: %s\r\n%s\r\n", method, f.host, protocol.TokenHeader, f.pod.Token, extraHeaders)
	return readResponse(http.ReadResponse(conn.responses, nil))
}

func (f *affinityFixture) openTunnel(index int) proxyConnection {
	f.T.Helper()
	conn := f.dialReplica(index)
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n%s: %s\r\n\r\n", f.host, protocol.TokenHeader, f.pod.Token)
	response, err := http.ReadResponse(conn.responses, nil) //nolint:bodyclose // The body is the tunnel.
	if err != nil || response.StatusCode != http.StatusOK {
		f.T.Fatalf("CONNECT returned %v (error: %v)", response, err)
	}
	return conn
}

// sendInTunnel sends a GET for the egress host, and reports whether the tunnel closes after the response.
func (f *affinityFixture) sendInTunnel(conn proxyConnection) (status int, body string, closes bool) {
	fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", f.host)
	response, err := http.ReadResponse(conn.responses, nil) //nolint:bodyclose // readResponse closes it.
	status, body = readResponse(response, err)
	return status, body, err != nil || response.Close
}

func TestRateIsExactAcrossReplicas(t *testing.T) {
	// A bucket gains one token each 15 seconds, so the counts hold unless a subtest stalls for that long.
	f := newAffinityFixture(t, "limits: {callsPerMinute: 4}")
	t.Run("calls", func(t *testing.T) {
		f := f.forSubtest(t)
		f.expectFinalStatus(f.createInvocation(f.newInvocation("applied", "write", `{}`)), v1alpha1.PhaseSucceeded, completed)
		f.expectReply(f.callTool(0, "read", `{}`), completed, "")
		f.expectReply(f.callTool(1, "read", `{}`), completed, "")
		f.expectReply(f.callTool(f.other, "write", `{"line":1}`), completed, "")
		for index := range f.replicas {
			f.expectReply(f.callTool(index, "read", `{}`), v1alpha1.ReasonLimitExceeded, "4 calls a minute")
		}
	})
	t.Run("egress", func(t *testing.T) {
		f := f.forSubtest(t)
		f.setHostHandler(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.RequestURI, r.Header[protocol.TokenHeader])
		})
		for _, expected := range []int{http.StatusOK, http.StatusTooManyRequests} {
			for index := range f.replicas {
				if status, body := f.sendProxyRequest(f.dialReplica(index), http.MethodGet, ""); status != expected || status == http.StatusOK && body != "/a%2Db?c=d[]" {
					t.Errorf("a request to replica %d returned %d %q, expected %d", index, status, body, expected)
				}
				if status, body, _ := f.sendInTunnel(f.openTunnel(index)); status != expected {
					t.Errorf("a tunnel to replica %d returned %d %q, expected %d", index, status, body, expected)
				}
			}
		}
	})
}

func TestFailoverSendsNoWriteTwice(t *testing.T) {
	f := newAffinityFixture(t, "")
	var writeCount atomic.Int32
	hostReached := make(chan struct{})
	f.setHostHandler(func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && writeCount.Add(1) == 1 {
			close(hostReached)
			<-r.Context().Done()
		}
	})
	toolReached, release := f.toolServer.blockCalls(t.Context())
	callError := make(chan error, 1)
	go func() {
		_, err := f.pod.CallTool(t.Context(), f.replicas[f.other].url, "fake_write", `{}`)
		callError <- err
	}()
	<-toolReached
	// net/http would resend this POST: it has no body, has an Idempotency-Key, and reuses the GET's connection.
	conn := f.dialReplica(f.other)
	if status, body := f.sendProxyRequest(conn, http.MethodGet, ""); status != http.StatusOK {
		t.Fatalf("the GET returned %d %s", status, body)
	}
	go func() {
		<-hostReached
		f.gateways[f.owner].Kill()
	}()
	if status, body := f.sendProxyRequest(conn, http.MethodPost, "Idempotency-Key: key\r\nContent-Length: 0\r\n"); status != http.StatusBadGateway || !strings.Contains(body, "may have executed") {
		t.Errorf("the POST returned %d %q, expected 502", status, body)
	}
	if err := <-callError; err == nil || !strings.Contains(err.Error(), "may have executed") {
		t.Errorf("the call returned error %v, expected that it may have run", err)
	}
	release()

	f.expectReply(f.callTool(f.other, "write", `{"control":true}`), completed, "")
	if f.expectRunCount("write", 2); writeCount.Load() != 1 {
		t.Errorf("the host got the POST %d times, expected once", writeCount.Load())
	}
}

func TestPendingAndAppliedCallsFailOverFromAFrozenOwner(t *testing.T) {
	f := newAffinityFixture(t, "")
	f.createInvocation(f.newInvocation("pending", "delete", deleteArguments))
	pending := f.waitForPending("account")
	testenv.RequireNoError(t, f.gateways[f.owner].Signal(syscall.SIGSTOP))
	f.approveInvocation(pending)
	applied := f.createInvocation(f.newInvocation("applied", "write", `{}`))
	f.expectFinalStatus(pending, v1alpha1.PhaseSucceeded, completed)
	f.expectFinalStatus(applied, v1alpha1.PhaseSucceeded, completed)
	f.waitUntilOwnedBy(f.other, f.other)

	// The former owner resumes with a stale view, and does not reclaim the workspace.
	testenv.RequireNoError(t, f.gateways[f.owner].Signal(syscall.SIGCONT))
	f.waitUntilHealthy(f.owner)
	f.waitUntilOwnedBy(f.other, 0, 1)
	f.expectRunCount("delete", 1)
	f.expectRunCount("write", 1)
}

func TestRollingRestartLosesNoCall(t *testing.T) {
	f := newAffinityFixture(t, "")
	var target, callCount atomic.Int32
	var stopped atomic.Bool
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		for !stopped.Load() {
			number := callCount.Load()
			reply, err := f.pod.CallTool(t.Context(), f.replicas[target.Load()].url, []string{"stateful_read", "stateful_write"}[number%2], fmt.Sprintf(`{"number":%d}`, number))
			if err != nil || reply.IsError {
				t.Errorf("call %d returned %q (error: %v)", number, reply.Text(), err)
			}
			callCount.Add(1)
		}
	}()
	stopCalls := func() { stopped.Store(true); <-finished }
	defer stopCalls()
	waitForCalls := func() {
		expected := callCount.Load() + 4
		testenv.WaitUntil(t, func() error {
			if callCount.Load() < expected {
				return errors.New("too few calls have finished")
			}
			return nil
		})
	}
	for _, index := range []int{f.owner, f.other} {
		// The Service still sends requests to a pod for a moment after it stops being ready.
		target.Store(int32(index))
		waitForCalls()
		f.setReadyReplicas(1 - index)
		waitForCalls()
		target.Store(int32(1 - index))
		waitForCalls()
		testenv.RequireNoError(t, f.gateways[index].Signal(syscall.SIGTERM))
		f.waitUntilExited(index)
		testenv.RequireNoError(t, f.gateways[index].Start(t.Context()))
		f.setReadyReplicas(0, 1)
		f.waitUntilHealthy(index)
	}
	if stopCalls(); f.stateful.CallCount() != int(callCount.Load()) {
		t.Errorf("the server ran %d calls, expected %d", f.stateful.CallCount(), callCount.Load())
	}
}

func (f *affinityFixture) waitUntilExited(index int) {
	f.T.Helper()
	testenv.WaitUntil(f.T, func() error {
		if f.gateways[index].Signal(syscall.Signal(0)) == nil {
			return fmt.Errorf("replica %d is still running", index)
		}
		return nil
	})
}

func TestStoppingReplicaFinishesARequestInAForwardedTunnel(t *testing.T) {
	f := newAffinityFixture(t, "")
	tunnel := f.openTunnel(f.other)
	if status, body, closes := f.sendInTunnel(tunnel); status != http.StatusOK || closes {
		t.Fatalf("got %d %q with close=%t, expected 200 and an open tunnel", status, body, closes)
	}
	f.pod.HTTP.CloseIdleConnections()
	f.setReadyReplicas(f.owner)
	testenv.RequireNoError(t, f.gateways[f.other].Signal(syscall.SIGTERM))
	f.setHostHandler(func(w http.ResponseWriter, _ *http.Request) {
		// A replica that did not wait for the tunnel would exit during this pause.
		time.Sleep(time.Second)
		_, _ = io.WriteString(w, "complete")
	})
	// The owner ends the tunnel between two requests, once it has seen the change of endpoints.
	for closes := false; !closes; {
		var body string
		if _, body, closes = f.sendInTunnel(tunnel); body != "complete" {
			t.Fatalf("got %q, expected the complete response", body)
		}
	}
	testenv.RequireNoError(t, tunnel.Close())
	f.waitUntilExited(f.other)
}

func TestWorkspaceFailsOverFromAnOwnerThatCannotWriteItsAuditLog(t *testing.T) {
	f := newAffinityFixture(t, "")
	f.expectReply(f.callTool(f.other, "read", `{}`), completed, "")
	// With a file size limit of zero, each of the owner's writes to its audit log fails.
	testenv.RequireNoError(t, unix.Prlimit(f.gateways[f.owner].PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{}, nil))
	f.expectReply(f.callTool(f.other, "read", `{}`), v1alpha1.ReasonAuditUnavailable, "")
	f.callUntilReason(f.owner, "read", `{}`, completed)
	f.waitUntilOwnedBy(f.other, 0, 1)
}
