package canary

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestCanaryAddressIsServedOnlyWhileItAcceptsConnections(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	canary := New(listener)
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- canary.Start(ctx) }()
	gateway := httptest.NewServer(canary)
	defer gateway.Close()
	fetchAddress := func() (int, string) {
		response, err := gateway.Client().Get(gateway.URL)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(body)
	}

	if status, body := fetchAddress(); status != http.StatusOK || body != listener.Addr().String() {
		t.Errorf("got %d %q, expected the address %s", status, body, listener.Addr())
	}
	stop()
	if err := <-stopped; err != nil {
		t.Error(err)
	}
	if status, body := fetchAddress(); status != http.StatusServiceUnavailable {
		t.Errorf("with the canary stopped, got %d %q", status, body)
	}
}
