package egress

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/protocol"
)

// testResponse is a response whose body has been read.
type testResponse struct {
	status          int
	header, trailer http.Header
	body            string
}

func (r *fixture) newRequest(method, url string, body io.Reader, headers ...string) *http.Request {
	request, err := http.NewRequestWithContext(r.Context(), method, url, body)
	r.requireNoError(err)
	for pair := range slices.Chunk(headers, 2) {
		request.Header[pair[0]] = append(request.Header[pair[0]], pair[1])
	}
	return request
}

// openResponse sends request, requires status 200, and returns the unread body.
func (r *fixture) openResponse(request *http.Request) *bufio.Reader {
	r.Helper()
	response, err := r.client.Do(request)
	r.requireNoError(err)
	r.Cleanup(func() { response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		r.Fatalf("%s got %+v", request.URL, r.readResponse(response))
	}
	return bufio.NewReader(response.Body)
}

func (r *fixture) sendRequest(method, url, body string, headers ...string) testResponse {
	r.Helper()
	response, err := r.client.Do(r.newRequest(method, url, strings.NewReader(body), headers...))
	r.requireNoError(err)
	defer response.Body.Close()
	return r.readResponse(response)
}

func (r *fixture) readResponse(response *http.Response) testResponse {
	r.Helper()
	body, err := io.ReadAll(response.Body)
	r.requireNoError(err)
	return testResponse{response.StatusCode, response.Header, response.Trailer, string(body)}
}

func (r *fixture) openTunnel(target string) net.Conn {
	r.Helper()
	conn, err := net.Dial("tcp", r.address)
	r.requireNoError(err)
	r.Cleanup(func() { conn.Close() })
	r.requireNoError(conn.SetDeadline(time.Now().Add(testTimeout)))
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: x\r\n\r\n", target)
	const established = "HTTP/1.1 200 Connection established\r\n\r\n"
	got := make([]byte, len(established))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != established {
		r.Fatalf("CONNECT %s got %q, %v", target, got, err)
	}
	return conn
}

func (r *fixture) wrapTLS(conn net.Conn, serverName string) *tls.Conn {
	return tls.Client(conn, &tls.Config{RootCAs: r.roots, ServerName: serverName})
}

// sendRawGet sends a GET with target and host unchanged, which a client library would normalize.
func (r *fixture) sendRawGet(conn net.Conn, host, target string) testResponse {
	r.Helper()
	_, err := fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", target, host)
	r.requireNoError(err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	r.requireNoError(err)
	defer response.Body.Close()
	return r.readResponse(response)
}

func (r *fixture) assertAllowed(got testResponse) {
	r.Helper()
	if got.status != http.StatusOK || got.header.Get(protocol.ReasonHeader) != "" {
		r.Errorf("expected the upstream's 200, got %d %s", got.status, got.body)
	}
}

// assertDenied checks that the gateway denies the request permanently, and does not forward it.
func (r *fixture) assertDenied(reason v1alpha1.Reason, send func() testResponse, expectedTexts ...string) {
	r.Helper()
	if retryAfter := r.assertDeniedWithStatus(http.StatusForbidden, reason, send, expectedTexts...).header.Get("Retry-After"); retryAfter != "" {
		r.Errorf("a permanent denial has Retry-After: %s", retryAfter)
	}
}

// assertDeniedWithStatus checks that the gateway responds with statusCode and reason, and forwards nothing.
func (r *fixture) assertDeniedWithStatus(statusCode int, reason v1alpha1.Reason, send func() testResponse, expectedTexts ...string) testResponse {
	r.Helper()
	before, _ := r.listUpstreamActivity()
	got := send()
	if got.status != statusCode || got.header.Get(protocol.ReasonHeader) != string(reason) || !strings.HasPrefix(got.body, string(reason)+": ") {
		r.Errorf("expected %d %s, got %d %.300s", statusCode, reason, got.status, got.body)
	}
	for _, text := range expectedTexts {
		if !strings.Contains(got.body, text) {
			r.Errorf("the denial does not mention %q: %.300s", text, got.body)
		}
	}
	if after, _ := r.listUpstreamActivity(); len(after) != len(before) {
		r.Errorf("the denied request reached the host: %s", after[len(after)-1].RequestURI)
	}
	return got
}

func (r *fixture) newSender(method, url, body string, headers ...string) func() testResponse {
	return func() testResponse { return r.sendRequest(method, url, body, headers...) }
}
