package sidecar

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/testenv"
)

// fakeReplicas are a Service and any number of replicas, which all report the same owner.
type fakeReplicas struct {
	ownerAddress atomic.Value
	relay        string
}

func startFakeReplicas(t *testing.T) *fakeReplicas {
	f := &fakeReplicas{}
	f.ownerAddress.Store("")
	f.relay, _ = newPodFixture(t, f.newHandler("service")).startSidecar()
	return f
}

// newHandler returns a handler that responds to the agent with name and the request body.
func (f *fakeReplicas) newHandler(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.RequestURI == protocol.OwnerPath {
			fmt.Fprint(w, f.ownerAddress.Load())
			return
		}
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Length", fmt.Sprint(len(name)+len(body)))
		fmt.Fprint(w, name, string(body))
	}
}

func (f *fakeReplicas) startOwner(t *testing.T, name string) *httptest.Server {
	owner := httptest.NewTLSServer(f.newHandler(name))
	t.Cleanup(owner.Close)
	f.ownerAddress.Store(owner.Listener.Addr().String())
	return owner
}

// postRequest sends an MCP request, which must succeed, and returns the name of the server that got it.
func (f *fakeReplicas) postRequest(t *testing.T) string {
	t.Helper()
	response, err := http.Post("http://"+f.relay+protocol.MCPPath, "text/plain", strings.NewReader(" body"))
	testenv.RequireNoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	name, complete := strings.CutSuffix(string(body), " body")
	if err != nil || !complete {
		t.Fatalf("got status %s with body %q (error: %v)", response.Status, body, err)
	}
	return name
}

func (f *fakeReplicas) waitUntilServedBy(t *testing.T, expected string) {
	t.Helper()
	testenv.WaitUntil(t, func() error {
		if name := f.postRequest(t); name != expected {
			return fmt.Errorf("%s got the request, expected %s", name, expected)
		}
		return nil
	})
}

func TestSidecarDialsTheOwnerDirectly(t *testing.T) {
	t.Run("requests follow the owner", func(t *testing.T) {
		f := startFakeReplicas(t)
		f.waitUntilServedBy(t, "service")
		f.startOwner(t, "first")
		f.waitUntilServedBy(t, "first")
		f.startOwner(t, "second")
		f.waitUntilServedBy(t, "second")
		f.ownerAddress.Store("")
		f.waitUntilServedBy(t, "service")
	})
	t.Run("a tunnel goes to the owner", func(t *testing.T) {
		f := startFakeReplicas(t)
		f.startOwner(t, "owner")
		f.waitUntilServedBy(t, "owner")
		conn, responses := dialRelay(t, f.relay)
		fmt.Fprint(conn, "CONNECT host.example:443 HTTP/1.1\r\nHost: host.example:443\r\n\r\n")
		response, err := http.ReadResponse(responses, nil)
		testenv.RequireNoError(t, err)
		defer response.Body.Close()
		if body, _ := io.ReadAll(response.Body); string(body) != "owner" {
			t.Errorf("%q got the tunnel, expected the owner", body)
		}
	})
	t.Run("an owner that rejects connections costs no request", func(t *testing.T) {
		f := startFakeReplicas(t)
		owner := f.startOwner(t, "owner")
		// Every request then needs a dial, and none can meet a connection that is being closed.
		owner.Config.SetKeepAlivesEnabled(false)
		f.waitUntilServedBy(t, "owner")
		owner.Close()
		for range 20 {
			if name := f.postRequest(t); name != "service" {
				t.Fatalf("%s got the request, expected the Service", name)
			}
		}
	})
}
