package affinity

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"
)

const dialTimeout = 3 * time.Second

// dialError is a failure to connect to a peer.
type dialError struct{ cause error }

func (e dialError) Error() string { return e.cause.Error() }

func (e dialError) Unwrap() error { return e.cause }

// dialPeer opens a TLS connection to the replica at address. The only certificate that it accepts is this replica's
// own, so a pod that has been given a former replica's IP address gets no token.
func (r *Router) dialPeer(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	certificate, err := r.options.GetCertificate(nil)
	if err != nil {
		return nil, dialError{err}
	}
	roots := x509.NewCertPool()
	roots.AddCert(certificate.Leaf)
	dialer := tls.Dialer{
		NetDialer: &net.Dialer{Timeout: dialTimeout, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 3 * time.Second, Count: 3}},
		Config:    &tls.Config{RootCAs: roots, ServerName: certificate.Leaf.DNSNames[0], MinVersion: tls.VersionTLS13},
	}
	conn, err := dialer.DialContext(ctx, "tcp", address.String())
	if err != nil {
		return nil, dialError{err}
	}
	return conn, nil
}

// formatPoolHost returns the URL host that selects the connections of pool to address. Each workspace has a pool of
// its own, because the owner charges a connection and its traffic to the first workspace that uses it.
func formatPoolHost(pool string, address netip.AddrPort) string {
	return fmt.Sprintf("%x.%s:%d", address.Addr().AsSlice(), pool, address.Port())
}

// dialPool dials the address in poolHost, which formatPoolHost returned.
func (r *Router) dialPool(ctx context.Context, poolHost string) (net.Conn, error) {
	encodedIP, _, _ := strings.Cut(poolHost, ".")
	_, port, _ := strings.Cut(poolHost, ":")
	rawIP, _ := hex.DecodeString(encodedIP) // An invalid value fails below.
	ip, _ := netip.AddrFromSlice(rawIP)
	address, err := netip.ParseAddrPort(net.JoinHostPort(ip.String(), port))
	if err != nil {
		return nil, dialError{fmt.Errorf("failed to parse pool host %q: %w", poolHost, err)}
	}
	return r.dialPeer(ctx, address)
}
