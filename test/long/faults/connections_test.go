package faults

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

// maxConnections is the limit for one workspace, and for one address that has not authenticated.
const maxConnections = 768

func formatCallBody(tool string, arguments toolArguments) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"fake_%s","arguments":%s}}`, tool, arguments)
}

// callAndDiscardResponse calls tool, and discards the response without parsing it.
func callAndDiscardResponse(ctx context.Context, pod *harness.PodClient, gateway *harness.Gateway, tool string, arguments toolArguments) error {
	return postAndDiscardResponse(ctx, pod, gateway, formatCallBody(tool, arguments))
}

func postAndDiscardResponse(ctx context.Context, pod *harness.PodClient, gateway *harness.Gateway, body string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, gateway.URL(), strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = pod.NewHeader()
	response, err := pod.HTTP.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

// connection is a pod's connection to a gateway, on which a test controls each read and write.
type connection struct {
	*tls.Conn
	reader *bufio.Reader
}

func dialTCP(t *testing.T, pod *harness.PodClient, gateway *harness.Gateway) net.Conn {
	conn, err := pod.Dialer.DialContext(t.Context(), "tcp", net.JoinHostPort(gateway.Host, strconv.Itoa(protocol.GatewayPort)))
	testenv.RequireNoError(t, err)
	t.Cleanup(func() { conn.Close() })
	testenv.RequireNoError(t, conn.SetDeadline(time.Now().Add(testenv.Timeout)))
	return conn
}

func dialGateway(t *testing.T, pod *harness.PodClient, gateway *harness.Gateway) connection {
	conn := tls.Client(dialTCP(t, pod, gateway), pod.HTTP.Transport.(*http.Transport).TLSClientConfig)
	return connection{conn, bufio.NewReader(conn)}
}

// sendRequest sends the start of a request whose body has the given length.
func (c connection) sendRequest(t *testing.T, pod *harness.PodClient, length int, body string) {
	var head strings.Builder
	testenv.RequireNoError(t, pod.NewHeader().Write(&head))
	_, err := fmt.Fprintf(c, "POST %s HTTP/1.1\r\nHost: gateway\r\nContent-Length: %d\r\n%s\r\n%s", protocol.MCPPath, length, &head, body)
	testenv.RequireNoError(t, err)
}

func (c connection) sendCall(t *testing.T, pod *harness.PodClient, tool string, arguments toolArguments) {
	body := formatCallBody(tool, arguments)
	c.sendRequest(t, pod, len(body), body)
}

// readResponse returns an error unless a complete response with status 200 arrives.
func (c connection) readResponse() error {
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return err
}

func (f *fixture) testConnectionLimits(t *testing.T) {
	idle, authenticated, other := f.createWorkspace(t, "idle"), f.createWorkspace(t, "authenticated"), f.createWorkspace(t, "bystander")
	gateway, limit := f.gateways[0], maxConnections
	var unauthenticated []net.Conn
	for range limit + 1 {
		unauthenticated = append(unauthenticated, dialTCP(t, idle, gateway))
	}
	// The last connection is closed at once. The first stays open until the timeout for its first request.
	if _, err := unauthenticated[limit].Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("reading from a connection over the limit returned %v, expected EOF", err)
	}
	testenv.RequireNoError(t, unauthenticated[0].SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	if _, err := unauthenticated[0].Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("reading from a connection within the limit returned %v, expected a timeout", err)
	}

	// One connection remains open from createWorkspace.
	for n := 1; n <= limit; n++ {
		c := dialGateway(t, authenticated, gateway)
		if c.sendCall(t, authenticated, "get", toolArguments{Job: "job-1"}); n < limit {
			testenv.RequireNoError(t, c.readResponse())
		} else {
			expectErrorContains(t, c.readResponse(), "LIMIT_EXCEEDED: the workspace has reached its limit of 768 connections open")
		}
	}
	c := dialGateway(t, other, gateway)
	c.sendCall(t, other, "get", toolArguments{Job: "job-1"})
	testenv.RequireNoError(t, c.readResponse())

	testenv.RequireNoError(t, unauthenticated[0].SetReadDeadline(time.Now().Add(testenv.Timeout)))
	if _, err := io.ReadAll(unauthenticated[0]); err != nil {
		t.Errorf("a connection that never sent a request was kept: %v", err)
	}
}

func (f *fixture) testSlowClients(t *testing.T) {
	pod, gateway := f.createWorkspace(t, "slow"), f.gateways[0]
	anonymous := pod.WithToken("")
	sender, anonymousSender, reader, waiter := dialGateway(t, pod, gateway), dialGateway(t, pod, gateway), dialGateway(t, pod, gateway), dialGateway(t, pod, gateway)
	sender.sendRequest(t, pod, 1<<20, "{")
	anonymousSender.sendRequest(t, anonymous, 1000, "{")
	reader.sendCall(t, pod, "put_slowly", toolArguments{Job: "job-1", ResultBytes: 15 << 20})
	// Control: a client that waits for a slow tool is not disconnected.
	waiter.sendCall(t, pod, "get", toolArguments{Job: "job-1", DurationMillis: 35_000})

	expectErrorContains(t, sender.readResponse(), "failed to read the request body")
	expectErrorContains(t, anonymousSender.readResponse(), "401")
	testenv.RequireNoError(t, waiter.readResponse())
	// Until the reader is disconnected, its result holds the memory that the workspace's next large result needs.
	testenv.RequireNoError(t, checkCallSucceeds(t.Context(), pod, gateway, "get", toolArguments{Job: "job-1", ResultBytes: 15 << 20}))
	if err := reader.readResponse(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a client that did not read was not disconnected: %v", err)
	}
}
