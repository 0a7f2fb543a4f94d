package mcp_test

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"sallyport.dev/sallyport/internal/mcp"
)

func TestNotificationCancelsOnlyThatClientsCall(t *testing.T) {
	running := make(chan context.Context, 1)
	target, err := url.Parse(startServer(t, &fakeBackend{run: func(ctx context.Context, call mcp.Call) mcp.Result {
		call.Progress(mcp.Progress{})
		running <- ctx
		<-ctx.Done()
		return mcp.Result{}
	}}))
	requireNoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	relay := startServer(t, mcp.HandleCancellation(proxy))
	send := func(session, body string) (string, io.Reader) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, relay, strings.NewReader(body))
		requireNoError(t, err)
		request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"text/event-stream"}, "Mcp-Session-Id": {session}}
		response, err := http.DefaultClient.Do(request)
		requireNoError(t, err)
		t.Cleanup(func() { response.Body.Close() })
		return response.Header.Get("Mcp-Session-Id"), response.Body
	}
	const (
		initialize = `{"jsonrpc":"2.0","id":0,"method":"initialize"}`
		cancel     = `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`
	)
	firstSession, _ := send("", initialize)
	secondSession, _ := send("", initialize)
	_, firstStream := send(firstSession, strings.Replace(plainCall, `"name"`, `"_meta":{"progressToken":1},"name"`, 1))
	firstCall := <-running
	send(secondSession, strings.Replace(plainCall, `"name"`, `"_meta":{"progressToken":1},"name"`, 1))
	secondCall := <-running

	send(firstSession, cancel)
	<-firstCall.Done()
	if _, err := io.ReadAll(firstStream); err != nil || secondCall.Err() != nil {
		t.Errorf("the cancelled call's stream ended with %v, and the other client's call with %v", err, secondCall.Err())
	}
}
