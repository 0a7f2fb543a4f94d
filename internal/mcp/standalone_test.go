package mcp_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sallyport.dev/sallyport/internal/mcp"
	"sallyport.dev/sallyport/test/testenv"
)

// countingObserver counts sessions and open standalone streams.
type countingObserver struct {
	denyStream                bool
	sessionCount, streamCount atomic.Int32
}

func (o *countingObserver) SessionOpened() { o.sessionCount.Add(1) }

func (o *countingObserver) ReserveStream() (func(), bool) {
	if o.denyStream {
		return nil, false
	}
	o.streamCount.Add(1)
	return func() { o.streamCount.Add(-1) }, true
}

func (o *countingObserver) waitUntilStreamsClose(t *testing.T) {
	t.Helper()
	testenv.WaitUntil(t, func() error {
		if o.streamCount.Load() != 0 {
			return errors.New("a standalone stream is still open")
		}
		return nil
	})
}

// pingOutsideCall sends a ping that belongs to no call in the server's only session.
func pingOutsideCall(t *testing.T, server sdkServer) error {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout/4)
	defer cancel()
	return slices.Collect(server.Sessions())[0].Ping(ctx, nil)
}

func TestClientRespondsToPingsOnTheStandaloneStream(t *testing.T) {
	startSession := func(t *testing.T, observer *countingObserver, wrap func(http.Handler) http.Handler) (sdkServer, *httptest.Server, *mcp.Client) {
		server := newSDKServer("2025-11-25")
		listening := httptest.NewServer(wrap(server.newHandler(sdk.StreamableHTTPOptions{})))
		t.Cleanup(listening.Close)
		client := mcp.NewClient(listening.URL, &http.Transport{DisableKeepAlives: true})
		t.Cleanup(client.Close)
		mustCallTool(t, client, mcp.Request{Name: "echo", Caller: "agent", Observer: observer})
		return server, listening, client
	}
	unchanged := func(next http.Handler) http.Handler { return next }
	waitUntilPingSucceeds := func(t *testing.T, server sdkServer) {
		testenv.WaitUntil(t, func() error { return pingOutsideCall(t, server) })
	}

	t.Run("between calls", func(t *testing.T) {
		server, _, _ := startSession(t, &countingObserver{}, unchanged)
		waitUntilPingSucceeds(t, server)
	})
	t.Run("control: not without the stream", func(t *testing.T) {
		server, _, _ := startSession(t, &countingObserver{denyStream: true}, unchanged)
		if pingOutsideCall(t, server) == nil {
			t.Error("the ping succeeded")
		}
	})
	t.Run("after the stream is disconnected", func(t *testing.T) {
		observer := &countingObserver{}
		server, listening, client := startSession(t, observer, unchanged)
		listening.CloseClientConnections()
		waitUntilPingSucceeds(t, server)
		mustCallTool(t, client, mcp.Request{Name: "echo", Caller: "agent", Observer: observer})
		if count := observer.sessionCount.Load(); count != 1 {
			t.Errorf("%d sessions were opened, expected 1", count)
		}
	})
	t.Run("a server without the stream gets one GET request", func(t *testing.T) {
		observer := &countingObserver{}
		var getCount atomic.Int32
		startSession(t, observer, func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method != http.MethodGet {
					next.ServeHTTP(w, r)
					return
				}
				getCount.Add(1)
				w.WriteHeader(http.StatusMethodNotAllowed)
			})
		})
		if observer.waitUntilStreamsClose(t); getCount.Load() != 1 {
			t.Errorf("the server got %d GET requests, expected 1", getCount.Load())
		}
	})
	t.Run("the stream closes with its session", func(t *testing.T) {
		observer := &countingObserver{}
		server, _, client := startSession(t, observer, unchanged)
		client.EndSessions(func(string) bool { return true })
		waitUntilPingSucceeds(t, server)
		client.EndSessions(func(caller string) bool { return caller != "agent" })
		observer.waitUntilStreamsClose(t)
		testenv.WaitUntil(t, func() error {
			if len(slices.Collect(server.Sessions())) > 0 {
				return errors.New("the server still has the session")
			}
			return nil
		})
	})
}
