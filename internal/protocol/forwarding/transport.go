package forwarding

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"

	"sallyport.dev/sallyport/internal/protocol"
)

const maxIdleConnections = 32

// ErrConnectionLost is returned for a request that the server may have received, and that is therefore not retried.
var ErrConnectionLost = errors.New("the connection closed after the request was sent")

// Transport sends HTTP/1.1 requests to a gateway replica, each at most once.
//
// http.Transport alone retries a request without a body after a connection error if it is a GET or has an
// Idempotency-Key header. An egress rule can class either as a write.
type Transport struct{ transport http.Transport }

// NewTransport returns a Transport that gets its TLS connections from dial. It pools them by the host and port of
// the request's URL, which dial receives as address.
func NewTransport(dial func(ctx context.Context, address string) (net.Conn, error)) *Transport {
	return &Transport{http.Transport{
		DialTLSContext:      func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) },
		Proxy:               RejectReplay,
		DisableCompression:  true,
		MaxIdleConnsPerHost: maxIdleConnections,
		IdleConnTimeout:     protocol.IdleTimeout,
	}}
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	return t.transport.RoundTrip(request.WithContext(WithoutReplay(request.Context())))
}

// CloseIdleConnections closes the connections that carry no request.
func (t *Transport) CloseIdleConnections() { t.transport.CloseIdleConnections() }

type sentKey struct{}

// WithoutReplay returns a context for one request, which an http.Transport whose Proxy is RejectReplay sends at most once.
func WithoutReplay(ctx context.Context) context.Context {
	sent := new(atomic.Bool)
	return httptrace.WithClientTrace(context.WithValue(ctx, sentKey{}, sent), &httptrace.ClientTrace{
		WroteHeaders: func() { sent.Store(true) },
	})
}

// RejectReplay returns ErrConnectionLost if request has a context from WithoutReplay and has been sent. It is a value
// for http.Transport.Proxy, the only hook that runs before each attempt and can prevent it, and it selects no proxy.
func RejectReplay(request *http.Request) (*url.URL, error) {
	if sent, _ := request.Context().Value(sentKey{}).(*atomic.Bool); sent != nil && sent.Load() {
		return nil, ErrConnectionLost
	}
	return nil, nil // A nil URL means no proxy.
}
