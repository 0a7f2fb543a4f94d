package sidecar

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sidecar/isolationcheck"
)

// ErrNotIsolated means that the start gate found no pod firewall where one is required, or found an open route.
var ErrNotIsolated = errors.New("the pod's network is not isolated")

var errNoFirewall = fmt.Errorf("%w: the node agent has not loaded the pod firewall; run sallyport doctor, "+
	"and check that the DaemonSet sallyport-node-agent has a ready pod on this node", ErrNotIsolated)

const gateRetryInterval = 25 * time.Millisecond

// startGate serves the kubelet's startup probe. The agent's container does not start until that probe succeeds.
type startGate struct {
	canaries *canaryClient
	// firewallTimeout is how long the gate waits for the pod firewall before it checks each route instead.
	firewallTimeout  time.Duration
	isFirewallLoaded func() bool
	checkRoutes      func(context.Context) error
	isolated         chan struct{}
}

func newStartGate(gateway *gatewayClient, options Options) *startGate {
	canaries := newCanaryClient(gateway, options.Warm)
	return &startGate{
		canaries: canaries, firewallTimeout: options.FirewallTimeout, isFirewallLoaded: isolationcheck.IsFirewallLoaded,
		checkRoutes: newRouteChecker(canaries, options.NodeAddresses).checkRoutes, isolated: make(chan struct{}),
	}
}

// ServeHTTP blocks a probe until the pod is isolated, since a failed one is repeated only after a second. It also
// serves the canaries to `sallyport probe`, whose UID cannot reach the gateway.
func (g *startGate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == protocol.CanariesPath {
		g.canaries.serveCanaries(w, r)
		return
	}
	select {
	case <-g.isolated:
	case <-r.Context().Done():
		panic(http.ErrAbortHandler) // Returning would send status 200.
	}
}

// waitUntilIsolated lets the agent start once the pod is isolated. After timeout it returns the last error.
func (g *startGate) waitUntilIsolated(ctx context.Context, timeout time.Duration) error {
	start := time.Now()
	for {
		elapsed := time.Since(start)
		mechanism, err := g.checkIsolation(ctx, min(elapsed, timeout))
		if err == nil {
			close(g.isolated)
			log.Printf("the pod is isolated by %s, after %s", mechanism, time.Since(start).Round(time.Millisecond))
			return nil
		}
		if elapsed >= timeout {
			return err
		}
		if err := sleepContext(ctx, gateRetryInterval); err != nil {
			return err
		}
	}
}

// checkIsolation returns the mechanism that isolates the pod, elapsed after the gate's first check. It also requires a
// response from the gateway, so that the agent's first call does not fail.
func (g *startGate) checkIsolation(ctx context.Context, elapsed time.Duration) (mechanism string, err error) {
	if g.isFirewallLoaded() {
		_, err := g.canaries.fetchGatewayCanary(ctx)
		return "the pod firewall", err
	}
	if elapsed < g.firewallTimeout {
		return "", errNoFirewall
	}
	err = g.checkRoutes(ctx)
	if isolationcheck.IsOpenRoute(err) {
		err = fmt.Errorf("%w: %w; run it under the pod firewall (chart value nodeAgent.enabled, and a runtime that uses "+
			"the node's kernel), or block that route with a network plugin that enforces NetworkPolicies", ErrNotIsolated, err)
	}
	return "the network plugin", err
}
