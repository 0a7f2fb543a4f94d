package sidecar

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/protocol/reachability"
)

const (
	dialTimeout = 10 * time.Second
	// fetchTimeout lets the gateway time out on one canary first, and report which.
	fetchTimeout    = reachability.ReplyTimeout + time.Second/2
	maxFetchedBytes = 4 << 10
)

// settings is a snapshot of the files that the kubelet mounts in protocol.SidecarDir.
type settings struct {
	gatewayToken, apiServerToken  string
	gatewayAddress, tlsServerName string
	gatewayCA, egressCA           string
}

func readSettings(dir string) (settings, error) {
	var errs error
	readFile := func(name string) string {
		content, err := os.ReadFile(filepath.Join(dir, name))
		errs = errors.Join(errs, err)
		return string(content)
	}
	s := settings{
		gatewayToken: readFile(protocol.TokenFile), apiServerToken: readFile(protocol.APITokenFile),
		gatewayAddress: readFile(protocol.GatewayAddressFile), tlsServerName: readFile(protocol.GatewayNameFile),
		gatewayCA: readFile(protocol.GatewayCAFile), egressCA: readFile(protocol.EgressCAFile),
	}
	return s, errs
}

// gatewayConfig is a snapshot of the settings, with the TLS dialer that is built from it.
type gatewayConfig struct {
	settings settings
	dialer   tls.Dialer
}

// gatewayClient connects to the gateway with the pod's current tokens and CA certificates.
type gatewayClient struct {
	dir, trustBundle string
	config           atomic.Pointer[gatewayConfig]
}

func newGatewayClient(dir, trustBundle string) (*gatewayClient, error) {
	g := &gatewayClient{dir: dir, trustBundle: trustBundle}
	g.config.Store(&gatewayConfig{})
	return g, g.reloadSettings()
}

// dialService opens a TLS connection to the gateway's Service.
func (g *gatewayClient) dialService(ctx context.Context) (net.Conn, error) {
	config := g.config.Load()
	return config.dialer.DialContext(ctx, "tcp", config.settings.gatewayAddress)
}

// fetchPath sends a GET for path over transport, with the pod's token, and returns the body of a response with
// status 200.
func (g *gatewayClient) fetchPath(ctx context.Context, transport http.RoundTripper, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	config := g.config.Load()
	wrapError := func(err error) error {
		return fmt.Errorf("failed to get %s from the gateway at %s: %w", path, config.settings.gatewayAddress, err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+config.settings.tlsServerName+path, nil)
	if err != nil {
		return nil, wrapError(err)
	}
	request.Header.Set(protocol.TokenHeader, config.settings.gatewayToken)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, wrapError(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxFetchedBytes))
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, strings.TrimSpace(string(body)))
	}
	if err != nil {
		return nil, wrapError(err)
	}
	return body, nil
}

// watchSettings reloads rotated tokens and CAs once per interval. After a failure the previous settings stay in use.
func (g *gatewayClient) watchSettings(ctx context.Context, interval time.Duration) error {
	for {
		if err := sleepContext(ctx, interval); err != nil {
			return err
		}
		if err := g.reloadSettings(); err != nil {
			log.Print(err)
		}
	}
}

// reloadSettings replaces the configuration if a file has changed, and rewrites the trust bundle if the egress CA has.
func (g *gatewayClient) reloadSettings() error {
	next, err := readSettings(g.dir)
	if err != nil {
		return fmt.Errorf("failed to read the sidecar's settings: %w", err)
	}
	current := g.config.Load()
	if next == current.settings {
		return nil
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(next.gatewayCA)) {
		return fmt.Errorf("failed to parse %s: it contains no PEM certificate", protocol.GatewayCAFile)
	}
	if next.egressCA != current.settings.egressCA {
		if err := writeTrustBundle(g.trustBundle, next.egressCA); err != nil {
			return fmt.Errorf("failed to write the trust bundle %s: %w", g.trustBundle, err)
		}
	}
	g.config.Store(&gatewayConfig{settings: next, dialer: tls.Dialer{
		NetDialer: &net.Dialer{Timeout: dialTimeout},
		Config: &tls.Config{
			ServerName: next.tlsServerName, RootCAs: roots, MinVersion: tls.VersionTLS13,
			ClientSessionCache: tls.NewLRUClientSessionCache(1),
		},
	}})
	return nil
}

// sleepContext waits for duration, or returns the error of ctx if that ends first.
func sleepContext(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}
