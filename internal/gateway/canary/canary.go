// Package canary serves the gateway's canary port, with which a sandbox tests its network isolation.
//
// A pod starts before its NetworkPolicy is enforced. Without the pod firewall, its sidecar keeps the agent from
// starting until connections to the canary port, which only that policy blocks, fail. A failed connection shows
// isolation only if the port is live, so the gateway connects to it before it reports the address.
package canary

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"
)

const acceptRetryInterval = 50 * time.Millisecond

// Canary accepts connections and closes them. As an http.Handler it serves protocol.GatewayCanaryPath and
// protocol.WarmGatewayCanaryPath.
type Canary struct {
	listener net.Listener
}

// New returns a Canary that owns listener. In a cluster that listens on protocol.CanaryPort of every address.
func New(listener net.Listener) *Canary { return &Canary{listener: listener} }

// Start accepts connections until ctx ends.
func (c *Canary) Start(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { _ = c.listener.Close() })()
	for {
		conn, err := c.listener.Accept()
		switch {
		case err == nil:
			_ = conn.Close()
		case errors.Is(err, net.ErrClosed):
			return nil
		default:
			time.Sleep(acceptRetryInterval) // Probably EMFILE. The kernel still completes handshakes meanwhile.
		}
	}
}

// ServeHTTP responds with the canary's address, or with status 503 if it cannot connect to that.
func (c *Canary) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	address, err := c.verifyAddress(r.Context())
	if err != nil {
		http.Error(w, fmt.Sprintf("the canary is not live: %v", err), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, address)
}

// verifyAddress connects to the canary and returns its address. It uses the IP address at which the request in ctx
// arrived, so that the allowed route and the blocked one differ only in their port.
func (c *Canary) verifyAddress(ctx context.Context) (string, error) {
	local, err := netip.ParseAddrPort(fmt.Sprint(ctx.Value(http.LocalAddrContextKey)))
	if err != nil {
		return "", err
	}
	listening, err := netip.ParseAddrPort(c.listener.Addr().String())
	if err != nil {
		return "", err
	}
	address := netip.AddrPortFrom(local.Addr(), listening.Port()).String()
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", address)
	if err != nil {
		return "", err
	}
	return address, conn.Close()
}
