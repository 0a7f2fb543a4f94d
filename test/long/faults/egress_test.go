package faults

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"sallyport.dev/sallyport/test/testenv"
)

const (
	maxBodyBytes, smallBodyBytes = 32 << 20, 16 << 10
	// These are the shared memory budgets for request bodies, of one workspace and of the replica.
	workspaceBodyBytes, replicaBodyBytes = 40 << 20, 72 << 20
	// fairShareBodyBytes is within a workspace's fair share while ten other workspaces exceed theirs.
	fairShareBodyBytes                = 1 << 20
	maxTokenCount                     = 250_000
	largeMemberCount, largeValueCount = 10_000, 1_000_000
	// emptyToolsTokenCount is the number of JSON tokens in {"tools":[]}.
	emptyToolsTokenCount = 5
	noTools              = `"tools":[]`
)

func formatToolsMember(count int, item string) string {
	return `"tools":[` + strings.Repeat(item+",", count-1) + item + `]`
}

// formatMembers returns count members of a JSON object, with short and distinct names.
func formatMembers(count int) string {
	var all []byte
	for n := range count {
		all = append(strconv.AppendInt(append(all, `,"`...), int64(n), 36), `":0`...)
	}
	return string(all[1:])
}

func formatObject(members string) []byte { return []byte("{" + members + "}") }

func (f *fixture) testEgressSizeLimits(t *testing.T) {
	a, ctx := f.newEgressClient(t, "egress-sizes"), t.Context()
	// Values that the rule does not read have no limit on their number.
	testenv.RequireNoError(t, a.postBody(ctx, formatObject(`"messages":`+string(newDenseArray(largeValueCount+1)))))
	testenv.RequireNoError(t, a.postBody(ctx, formatObject(formatMembers(largeMemberCount+1))))
	postWithPath := func(size int) error {
		return a.postBody(ctx, []byte(smallRequestBody), func(r *http.Request) { r.URL.Path = "/" + strings.Repeat("x", size-1) })
	}
	postWithHeader := func(size int) error {
		return a.postBody(ctx, []byte(smallRequestBody), func(r *http.Request) { r.Header.Set("Note", strings.Repeat("x", size)) })
	}
	postWithConnectHeader := func(size int) error {
		newConnection := a.cloneWithProtocol(false)
		newConnection.ProxyConnectHeader.Set("Note", strings.Repeat("x", size))
		return newConnection.postSmallBody(ctx)
	}
	// The denial precedes the body, so only a client that sends Expect: 100-continue is certain to receive it.
	a.ExpectContinueTimeout = testenv.Timeout
	expectContinue := func(r *http.Request) { r.Header.Set("Expect", "100-continue") }
	for _, c := range []struct {
		name          string
		send          func(int) error
		within, over  int
		expectedError string
	}{
		{"body", func(n int) error { return a.postBody(ctx, formatPaddedObject(n, noTools), expectContinue) }, maxBodyBytes, maxBodyBytes + 1, "over 32 MiB"},
		{"chunked body", func(n int) error { return a.postBody(ctx, formatPaddedObject(n, noTools), setChunkedEncoding) }, maxBodyBytes, maxBodyBytes + 1, "over 32 MiB"},
		{"JSON tokens", func(n int) error {
			return a.postBody(ctx, formatObject(formatToolsMember(n-emptyToolsTokenCount, "0")))
		}, maxTokenCount, maxTokenCount + 1, "more than 250000 JSON tokens"},
		{"path", postWithPath, 8 << 10, 8<<10 + 1, "EGRESS_NOT_ALLOWED: the path"},
		// net/http accepts up to two buffers of 4 KiB beyond its limit.
		{"header", postWithHeader, 62 << 10, 72 << 10, "431"},
		{"CONNECT header", postWithConnectHeader, 62 << 10, 72 << 10, "431"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if err := c.send(c.within); err != nil {
				t.Errorf("a request within the limit failed: %.400v", err)
			}
			expectErrorContains(t, c.send(c.over), c.expectedError)
		})
	}
}

func (f *fixture) testEgressInFlightLimits(t *testing.T) {
	other := f.newEgressClient(t, "not-streaming")
	for _, c := range []struct {
		http2         bool
		limit         int
		expectedError string
	}{
		// One connection remains open from createWorkspace.
		{false, maxConnections - 1, "LIMIT_EXCEEDED: the workspace has reached its limit of 768 connections open"},
		// Only HTTP/2 carries more requests than a workspace has connections.
		{true, 1024, "LIMIT_EXCEEDED: the workspace has reached its limit of 1024 egress requests in flight"},
	} {
		t.Run(fmt.Sprint("http2=", c.http2), func(t *testing.T) {
			a := f.newEgressClient(t, fmt.Sprint("streaming-", c.limit)).cloneWithProtocol(c.http2)
			ctx, disconnect := context.WithCancel(t.Context())
			for range c.limit {
				_, err := a.openResponse(ctx, http.MethodGet, nil)
				testenv.RequireNoError(t, err)
			}
			_, err := a.openResponse(ctx, http.MethodGet, nil)
			expectErrorContains(t, err, c.expectedError)
			testenv.RequireNoError(t, other.postSmallBody(ctx))
			disconnect()
			testenv.WaitUntil(t, func() error { return a.postSmallBody(t.Context()) })
		})
	}
}

// bodyBarrier withholds the last byte of request bodies, so that the requests keep their memory reservations and are
// then evaluated all at once.
type bodyBarrier struct {
	ctx               context.Context
	released, reached chan struct{}
	results           chan error
}

func newBodyBarrier(ctx context.Context, requestCount int) *bodyBarrier {
	return &bodyBarrier{ctx, make(chan struct{}), make(chan struct{}, requestCount), make(chan error, requestCount)}
}

func (barrier *bodyBarrier) startPost(a egressClient, body []byte, modifiers ...func(*http.Request)) {
	last := len(body) - 1
	withholdLastByte := func(r *http.Request) {
		r.Body, r.GetBody = io.NopCloser(io.MultiReader(bytes.NewReader(body[:last]), barrier, bytes.NewReader(body[last:]))), nil
	}
	go func() { barrier.results <- a.postBody(barrier.ctx, body, append(modifiers, withholdLastByte)...) }()
}

func (barrier *bodyBarrier) Read([]byte) (int, error) {
	barrier.reached <- struct{}{}
	select {
	case <-barrier.released:
		return 0, io.EOF
	case <-barrier.ctx.Done():
		return 0, barrier.ctx.Err()
	}
}

// waitForRequests waits until requestCount more requests have reached the barrier. A request that is larger than
// the socket buffers has its memory reservation by then.
func (barrier *bodyBarrier) waitForRequests(t *testing.T, requestCount int) {
	for range requestCount {
		select {
		case <-barrier.reached:
		case err := <-barrier.results:
			t.Fatalf("a request ended before its body did: %v", err)
		}
	}
}

// expectSuccesses waits until requestCount of the requests have reached the host.
func (barrier *bodyBarrier) expectSuccesses(t *testing.T, requestCount int) {
	for range requestCount {
		testenv.RequireNoError(t, <-barrier.results)
	}
}

// expectPostWithoutWaiting fails the test unless body reaches the host before a request at a barrier would lose
// its memory reservation.
func expectPostWithoutWaiting(t *testing.T, a egressClient, body []byte, modifiers ...func(*http.Request)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	if err := a.postBody(ctx, body, modifiers...); err != nil {
		t.Errorf("failed to post a body of %d bytes, which should not wait for memory: %v", len(body), err)
	}
}

func (f *fixture) newEgressClients(t *testing.T, name string, count int) (clients []egressClient) {
	for n := range count {
		clients = append(clients, f.newEgressClient(t, fmt.Sprint(name, "-", n)))
	}
	return clients
}

func (f *fixture) testBodyMemoryBudget(t *testing.T) {
	holders, other := f.newEgressClients(t, "holder", replicaBodyBytes/maxBodyBytes), f.newEgressClient(t, "not-holding")
	largest, barrier := formatPaddedObject(maxBodyBytes, noTools), newBodyBarrier(t.Context(), len(holders))
	expectWait := func(a egressClient, size int) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		expectErrorContains(t, a.postBody(ctx, formatPaddedObject(size, noTools)), context.DeadlineExceeded.Error())
	}
	barrier.startPost(holders[0], largest)
	barrier.waitForRequests(t, 1)
	expectPostWithoutWaiting(t, other, largest)
	expectPostWithoutWaiting(t, holders[0], formatPaddedObject(workspaceBodyBytes-maxBodyBytes, noTools))
	expectWait(holders[0], maxBodyBytes/2)

	barrier.startPost(holders[1], largest)
	barrier.waitForRequests(t, 1)
	for _, size := range []int{smallBodyBytes, fairShareBodyBytes} {
		expectPostWithoutWaiting(t, other, formatPaddedObject(size, noTools))
		expectPostWithoutWaiting(t, other, formatPaddedObject(size, noTools), setChunkedEncoding)
	}
	expectWait(other, maxBodyBytes)

	waited := make(chan error, 1)
	go func() { waited <- other.postBody(t.Context(), largest) }()
	close(barrier.released)
	barrier.expectSuccesses(t, len(holders))
	testenv.RequireNoError(t, <-waited)
}

// testWaitingBodies makes bodies wait for memory in HTTP/2, whose server buffers data that no handler has read.
func (f *fixture) testWaitingBodies(t *testing.T) {
	const workspaceCount, connectionsPerWorkspace = 3, 350
	var connections []egressClient
	clients, other := f.newEgressClients(t, "waiting", workspaceCount), f.newEgressClient(t, "not-waiting")
	for n := range workspaceCount * connectionsPerWorkspace {
		a := clients[n%workspaceCount].cloneWithProtocol(true)
		testenv.RequireNoError(t, a.postSmallBody(t.Context()))
		connections = append(connections, a)
	}
	largest, barrier := formatPaddedObject(maxBodyBytes, noTools), newBodyBarrier(t.Context(), len(connections))
	for _, a := range connections {
		barrier.startPost(a, largest)
	}
	barrier.waitForRequests(t, 1)
	expectPostWithoutWaiting(t, other, formatPaddedObject(fairShareBodyBytes, noTools))
	close(barrier.released)
	barrier.expectSuccesses(t, 2*workspaceCount)
	t.Logf("peak memory of the gateway so far: %s", describePeakMemory(t, "gateway", f.gateways[0].Process))
}

// testEgressMemory sends the bodies that are costliest to buffer and to parse, from more workspaces than the
// replica's memory budget admits.
func (f *fixture) testEgressMemory(t *testing.T) {
	const admittedCount = replicaBodyBytes / maxBodyBytes
	// Unlike the chart's, this limit also counts addresses that Go has mapped and no longer uses. Many connections leave
	// gaps that are too small for the largest bodies, so the gateway is restarted, and the case with many comes last.
	gateway := f.gateways[0].Process
	t.Logf("peak memory of the gateway before its restart: %s", describePeakMemory(t, "gateway", gateway))
	testenv.RequireNoError(t, gateway.RestartWithMemoryLimit(t.Context(), gatewayMemoryLimit))
	clients, other := f.newEgressClients(t, "large-bodies", 10), f.newEgressClient(t, "not-large-bodies")
	densest := formatToolsMember((maxTokenCount-emptyToolsTokenCount)/4, `{"":0}`)
	for _, c := range []struct {
		name      string
		body      []byte
		modifiers []func(*http.Request)
	}{
		{name: "largest with no length", body: formatPaddedObject(maxBodyBytes, noTools), modifiers: []func(*http.Request){setChunkedEncoding}},
		{name: "largest in the constrained member", body: formatPaddedObject(maxBodyBytes, formatToolsMember(1, string(newJSONString(maxBodyBytes-64))))},
		{name: "largest and densest", body: formatPaddedObject(maxBodyBytes, densest)},
		{name: "largest with most keys", body: formatPaddedObject(maxBodyBytes, `"messages":{`+formatMembers(largeValueCount/2-3)+`}`)},
		{name: "densest", body: formatObject(densest)},
	} {
		t.Run(c.name, func(t *testing.T) {
			requestsPerWorkspace := workspaceBodyBytes/len(c.body) + 1
			barrier := newBodyBarrier(t.Context(), len(clients)*requestsPerWorkspace)
			// Connecting all at once would exceed the limits on connections that have not authenticated.
			var connections []egressClient
			for index := range len(clients) * requestsPerWorkspace {
				connected := clients[index%len(clients)].cloneWithProtocol(false)
				testenv.RequireNoError(t, connected.postSmallBody(t.Context()))
				connections = append(connections, connected)
			}
			for _, connected := range connections {
				barrier.startPost(connected, c.body, c.modifiers...)
			}
			// The memory may be spread over partly received bodies, of which only one is sure to complete.
			barrier.waitForRequests(t, 1)
			expectPostWithoutWaiting(t, other, []byte(smallRequestBody))
			close(barrier.released)
			expectPostWithoutWaiting(t, other, []byte(smallRequestBody))
			barrier.expectSuccesses(t, admittedCount)
			t.Logf("peak memory of the gateway so far: %s", describePeakMemory(t, "gateway", gateway))
		})
	}
	// All memory has been released.
	largest, barrier := formatPaddedObject(maxBodyBytes, noTools), newBodyBarrier(t.Context(), admittedCount)
	for _, a := range clients[:admittedCount] {
		barrier.startPost(a, largest)
	}
	barrier.waitForRequests(t, admittedCount)
	close(barrier.released)
	barrier.expectSuccesses(t, admittedCount)
}
