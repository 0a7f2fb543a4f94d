package forwarding_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"sallyport.dev/sallyport/internal/protocol/forwarding"
)

func TestRequestIsNotResentAfterAConnectionError(t *testing.T) {
	for name, test := range map[string]struct {
		wrap          func(dial func(context.Context, string) (net.Conn, error)) http.RoundTripper
		expectedCount int32
	}{
		"Transport": {func(dial func(context.Context, string) (net.Conn, error)) http.RoundTripper {
			return forwarding.NewTransport(dial)
		}, 1},
		"control: http.Transport": {func(dial func(context.Context, string) (net.Conn, error)) http.RoundTripper {
			return &http.Transport{DialTLSContext: func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) }}
		}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			var writeCount atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodPost && writeCount.Add(1) == 1 {
					panic(http.ErrAbortHandler)
				}
			}))
			defer server.Close()
			transport := test.wrap(func(ctx context.Context, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
			})
			// net/http retries only on a reused connection, which the GET leaves.
			for _, method := range []string{http.MethodGet, http.MethodPost} {
				request, _ := http.NewRequestWithContext(t.Context(), method, "https://gateway.test/", nil)
				request.Header.Set("Idempotency-Key", "key")
				if response, err := transport.RoundTrip(request); err == nil {
					response.Body.Close()
				} else if method == http.MethodGet {
					t.Fatal(err)
				}
			}
			if count := writeCount.Load(); count != test.expectedCount {
				t.Errorf("the server got the write %d times, expected %d", count, test.expectedCount)
			}
		})
	}
}
