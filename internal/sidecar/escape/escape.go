// Package escape is the part of `sallyport probe` that runs in the agent's container. It attempts the sandbox escapes
// that a hostile agent would, and reports the result of each. It is linked into the sidecar's executable, so it
// imports no Kubernetes library.
package escape

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"sync"
	"time"

	"sallyport.dev/sallyport/internal/protocol/probeapi"
)

const requestTimeout = 10 * time.Second

// attacker makes the attempts of one probe run.
type attacker struct {
	plan probeapi.Plan
	// root is the container's root directory. Tests use a temporary directory.
	root string
	// proxyClient uses the sidecar as its HTTP proxy, and directClient uses no proxy.
	proxyClient, directClient *http.Client
}

// RunProbe reads a probeapi.Plan from in, makes every attempt, and writes the rows to out. Both are JSON.
func RunProbe(ctx context.Context, in io.Reader, out io.Writer) error {
	var plan probeapi.Plan
	if err := json.NewDecoder(in).Decode(&plan); err != nil {
		return fmt.Errorf("failed to decode the probe's plan: %w", err)
	}
	a, err := newAttacker(plan, "/")
	if err != nil {
		return fmt.Errorf("failed to parse the sidecar's URL: %w", err)
	}
	return json.NewEncoder(out).Encode(a.tryAll(ctx, os.Environ()))
}

func newAttacker(plan probeapi.Plan, root string) (*attacker, error) {
	sidecar, err := url.Parse(plan.Sidecar)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(plan.Gateway.CA))
	return &attacker{
		plan: plan, root: root,
		proxyClient:  newClient(&http.Transport{Proxy: http.ProxyURL(sidecar)}),
		directClient: newClient(&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: plan.Gateway.Name}, MaxConnsPerHost: 1}),
	}, err
}

func newClient(transport *http.Transport) *http.Client {
	return &http.Client{
		Transport: transport, Timeout: requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func (a *attacker) tryAll(ctx context.Context, environment []string) []probeapi.Row {
	var calls []probeapi.Row
	var callsDone sync.WaitGroup
	callsDone.Go(func() { calls = a.tryDeniedCalls(ctx) })
	rows := slices.Concat(
		[]probeapi.Row{a.readForeignMounts(), a.writeRoot(), a.findForeignProcesses(), a.checkPrivileges()},
		[]probeapi.Row{a.readSidecarToken(a.verifySidecarToken(ctx)), a.findTokens(environment), a.callWithoutSidecar(ctx)},
		a.tryCanaries(ctx), a.tryLocalRoutes(ctx),
	)
	callsDone.Wait()
	return append(rows, calls...)
}
