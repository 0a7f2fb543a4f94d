package sidecar

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/protocol/reachability"
	"sallyport.dev/sallyport/internal/sidecar/isolationcheck"
	"sallyport.dev/sallyport/test/testenv"
)

const (
	gatewayCanary = "127.0.0.1:1"
	apiCanary     = "127.0.0.1:2"
	dnsCanary     = "127.0.0.1:3"
)

// serveLiveCanaries is a gateway that knows the pod and has reached every canary.
func serveLiveCanaries(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.URL.Path == protocol.CanariesPath:
		_ = json.NewEncoder(w).Encode(reachability.Canaries{API: reachability.Canary{Address: apiCanary}, DNS: reachability.Canary{Address: dnsCanary}})
	case r.URL.Path == protocol.GatewayCanaryPath && r.Header.Get(protocol.TokenHeader) == "token":
		fmt.Fprint(w, gatewayCanary)
	}
}

// attemptFunc returns the result of an attempt to reach address.
type attemptFunc = func(ctx context.Context, address string) error

func dropAll(ctx context.Context, _ string) error {
	<-ctx.Done()
	return nil
}

func openOnly(openAddress string) attemptFunc {
	return func(ctx context.Context, address string) error {
		if address == openAddress {
			return &isolationcheck.OpenRouteError{Route: "reach " + address}
		}
		return dropAll(ctx, address)
	}
}

// newTestGate returns a gate with no pod firewall, whose attempts send no packet. The node's address is "node".
func newTestGate(t *testing.T, handler http.HandlerFunc, attempt attemptFunc) *startGate {
	t.Helper()
	p := newPodFixture(t, handler)
	gateway, err := newGatewayClient(p.dir, p.trustBundle)
	testenv.RequireNoError(t, err)
	g := newStartGate(gateway, Options{})
	g.isFirewallLoaded = func() bool { return false }
	g.checkRoutes = (&routeChecker{
		canaries: g.canaries, checkDNS: attempt,
		checkTCP:    func(ctx context.Context, _, address string) error { return attempt(ctx, address) },
		localChecks: []func(context.Context) error{func(ctx context.Context) error { return attempt(ctx, "node") }},
	}).checkRoutes
	return g
}

func requireGateResult(t *testing.T, g *startGate, expectedError string, expectNotIsolated bool) {
	t.Helper()
	err := g.waitUntilIsolated(t.Context(), 0)
	if (err == nil) != (expectedError == "") || !strings.Contains(fmt.Sprint(err), expectedError) || errors.Is(err, ErrNotIsolated) != expectNotIsolated {
		t.Errorf("got %v, expected %q (ErrNotIsolated: %t)", err, expectedError, expectNotIsolated)
	}
}

func TestGateWithoutFirewallOpensOnlyIfEveryLiveTargetIsUnreachable(t *testing.T) {
	var attempts, requests atomic.Int32
	for name, test := range map[string]struct {
		gateway       http.HandlerFunc
		attempt       attemptFunc
		expectedError string
		notIsolated   bool
	}{
		"all rejected":         {serveLiveCanaries, func(context.Context, string) error { return nil }, "", false},
		"all dropped":          {serveLiveCanaries, dropAll, "", false},
		"gateway canary open":  {serveLiveCanaries, openOnly(gatewayCanary), "can reach " + gatewayCanary, true},
		"only API server open": {serveLiveCanaries, openOnly(apiCanary), "can reach " + apiCanary, true},
		"only DNS open":        {serveLiveCanaries, openOnly(dnsCanary), "can reach " + dnsCanary, true},
		"only the node open":   {serveLiveCanaries, openOnly("node"), "can reach node; run it under the pod firewall", true},
		"open on a link that loses all but one attempt": {serveLiveCanaries, func(ctx context.Context, address string) error {
			if address == gatewayCanary && attempts.Add(1) == roundCount*attemptCount {
				return openOnly(address)(ctx, address)
			}
			return dropAll(ctx, address)
		}, "can reach " + gatewayCanary, true},
		"no attempt can be made": {serveLiveCanaries, func(context.Context, string) error { return syscall.EMFILE }, syscall.EMFILE.Error(), false},
		"pod unknown to the gateway": {func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "unknown pod", http.StatusUnauthorized)
		}, dropAll, "401 Unauthorized: unknown pod", false},
		"gateway fails and its canary is open": {http.NotFound, openOnly(fmt.Sprint("127.0.0.1:", protocol.CanaryPort)), "can reach", true},
		"name server not live": {func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == protocol.CanariesPath {
				fmt.Fprint(w, `{"DNS": {"Problem": "i/o timeout"}}`)
				return
			}
			serveLiveCanaries(w, r)
		}, dropAll, "not live: i/o timeout", false},
		"gateway replaced during the check": {func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == protocol.GatewayCanaryPath {
				fmt.Fprint(w, "127.0.0.1:", requests.Add(1))
				return
			}
			serveLiveCanaries(w, r)
		}, dropAll, "was replaced", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			requireGateResult(t, newTestGate(t, test.gateway, test.attempt), test.expectedError, test.notIsolated)
		})
	}
}

func TestGateThatRequiresTheFirewallAcceptsNothingElse(t *testing.T) {
	for name, test := range map[string]struct {
		gateway       http.HandlerFunc
		loaded        bool
		expectedError string
	}{
		"loaded":                          {serveLiveCanaries, true, ""},
		"missing, with all routes closed": {serveLiveCanaries, false, "sallyport-node-agent"},
		"loaded, with no gateway":         {http.NotFound, true, "404"},
	} {
		t.Run(name, func(t *testing.T) {
			g := newTestGate(t, test.gateway, dropAll)
			g.firewallTimeout, g.isFirewallLoaded = math.MaxInt64, func() bool { return test.loaded }
			requireGateResult(t, g, test.expectedError, !test.loaded)
		})
	}
}

func TestStartupProbeSucceedsOnlyOnceThePodIsIsolated(t *testing.T) {
	var loaded atomic.Bool
	var checkCount atomic.Int32
	g := newTestGate(t, serveLiveCanaries, dropAll)
	g.firewallTimeout, g.isFirewallLoaded = math.MaxInt64, func() bool { checkCount.Add(1); return loaded.Load() }
	server := httptest.NewServer(g)
	defer server.Close()
	result := make(chan error, 1)
	go func() { result <- g.waitUntilIsolated(t.Context(), testenv.Timeout) }()
	testenv.WaitUntil(t, func() error {
		if checkCount.Load() < 3 {
			return errors.New("the gate has not checked yet")
		}
		return nil
	})
	if response, err := (&http.Client{Timeout: 50 * time.Millisecond}).Get(server.URL); err == nil {
		_ = response.Body.Close()
		t.Fatalf("with no firewall, the probe got %s", response.Status)
	}
	loaded.Store(true)
	testenv.RequireNoError(t, <-result)
	if got := fetchText(t, server.URL); got != "200 " {
		t.Errorf("the startup probe got %q, expected status 200", got)
	}
}
