package faults

import (
	"bytes"
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

const (
	smallRequestBody = `{"messages":["hello"],"tools":[]}`
	// hostRules are egress rules, of which the first has a constraint on each POST's body. The format arguments are
	// the host's IP address and port.
	hostRules = `[
{name: model, host: %[1]s, port: %[2]d, methods: [POST], effect: Read, content: Trusted,
 where: [{argument: /mcp_servers, absent: true}, {argument: /tools, optional: true, schema: {type: array}}]},
{name: events, host: %[1]s, port: %[2]d, content: Trusted}]`
)

// egressHost is the server that workspaces reach through the proxy. It responds to a POST with the size of its body,
// to a GET of /large with 1 MiB, and to any other GET with a stream that never ends.
type egressHost struct {
	url     string
	address *net.TCPAddr
}

// startEgressHost returns a host on loopback, which gateways that start later trust.
func startEgressHost(t *testing.T) egressHost {
	large := make([]byte, 1<<20)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/large" {
			_, _ = w.Write(large)
			return
		}
		if r.Method == http.MethodGet {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			return
		}
		size, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, size)
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(func() { _ = server.Config.Close() })
	t.Setenv("SALLYPORT_EXTRA_CAS", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	return egressHost{server.URL, server.Listener.Addr().(*net.TCPAddr)}
}

// egressClient is a workspace's client of the host, through the first gateway.
type egressClient struct {
	*http.Transport
	url string
}

func (f *fixture) newEgressClient(t *testing.T, name string) egressClient {
	return f.newEgressClientForPod(t, f.createWorkspace(t, name))
}

func (f *fixture) newEgressClientForPod(t *testing.T, pod *harness.PodClient) egressClient {
	transport, err := f.NewProxyTransport(t.Context(), pod, f.gateways[0])
	testenv.RequireNoError(t, err)
	// CloseIdleConnections would leave HTTP/2 connections open while their requests are being canceled.
	dial := transport.DialContext
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err == nil {
			context.AfterFunc(t.Context(), func() { conn.Close() })
		}
		return conn, err
	}
	return egressClient{transport, f.host.url}
}

// cloneWithProtocol returns a client with its own connections, which use only HTTP/2 or only HTTP/1.1.
func (a egressClient) cloneWithProtocol(http2 bool) egressClient {
	transport := a.Clone()
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetHTTP2(http2)
	return egressClient{transport, a.url}
}

// openResponse returns the body of a response with status 200. Any other status is an error.
func (a egressClient) openResponse(ctx context.Context, method string, body io.Reader, modifiers ...func(*http.Request)) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, a.url, body)
	if err != nil {
		return nil, err
	}
	for _, change := range modifiers {
		change(request)
	}
	response, err := a.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		errorBody, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s: %s", response.Status, errorBody)
	}
	return response.Body, nil
}

// postBody returns an error unless the host gets the whole body.
func (a egressClient) postBody(ctx context.Context, body []byte, modifiers ...func(*http.Request)) error {
	responseBody, err := a.openResponse(ctx, http.MethodPost, bytes.NewReader(body), modifiers...)
	if err != nil {
		return err
	}
	defer responseBody.Close()
	size, err := io.ReadAll(responseBody)
	if err == nil && string(size) != strconv.Itoa(len(body)) {
		err = fmt.Errorf("the host got %s bytes of %d", size, len(body))
	}
	return err
}

func (a egressClient) postSmallBody(ctx context.Context) error {
	return a.postBody(ctx, []byte(smallRequestBody))
}

func (a egressClient) downloadLargeBody(ctx context.Context) error {
	responseBody, err := a.openResponse(ctx, http.MethodGet, nil, func(r *http.Request) { r.URL.Path = "/large" })
	if err != nil {
		return err
	}
	defer responseBody.Close()
	_, err = io.Copy(io.Discard, responseBody)
	return err
}

func setChunkedEncoding(r *http.Request) { r.ContentLength = -1 }

// formatPaddedObject returns a JSON object of exactly size bytes, with the given members.
func formatPaddedObject(size int, members string) []byte {
	start := `{` + members + `,"pad":`
	return fmt.Appendf(nil, "%s%s}", start, newJSONString(size-len(start)-len(`""}`)))
}
