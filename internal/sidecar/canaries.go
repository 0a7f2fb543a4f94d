package sidecar

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/protocol/reachability"
)

// A canaryClient gets the canaries from the gateway: live destinations that the pod must not reach.
type canaryClient struct {
	gateway     *gatewayClient
	addressPath string
	// transport keeps one connection, so that successive responses come from one replica.
	transport *http.Transport
}

func newCanaryClient(gateway *gatewayClient, warm bool) *canaryClient {
	c := &canaryClient{gateway: gateway, addressPath: protocol.GatewayCanaryPath, transport: &http.Transport{
		DialTLSContext:  func(ctx context.Context, _, _ string) (net.Conn, error) { return gateway.dialService(ctx) },
		MaxConnsPerHost: 1, IdleConnTimeout: protocol.IdleTimeout,
	}}
	if warm {
		c.addressPath = protocol.WarmGatewayCanaryPath
	}
	return c
}

// fetchGatewayCanary returns the address of the gateway's canary port. Unless the pod is in a warm pool, it fails
// until the gateway can authenticate the pod as a workspace.
func (c *canaryClient) fetchGatewayCanary(ctx context.Context) (netip.AddrPort, error) {
	body, err := c.gateway.fetchPath(ctx, c.transport, c.addressPath)
	if err != nil {
		return netip.AddrPort{}, err
	}
	canary, err := netip.ParseAddrPort(string(body))
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("failed to parse the address of the gateway's canary: %w", err)
	}
	return canary, nil
}

// fetchLiveCanaries returns the canaries, or an error unless the gateway has just reached each of them.
func (c *canaryClient) fetchLiveCanaries(ctx context.Context) (canaries reachability.Canaries, err error) {
	canary, err := c.fetchGatewayCanary(ctx)
	if err != nil {
		return canaries, err
	}
	// Behind a mesh's proxy the gateway sees itself on loopback, where this pod would test the wrong host.
	if service, _ := netip.ParseAddrPort(c.gateway.config.Load().settings.gatewayAddress); canary.Addr().IsLoopback() && !service.Addr().IsLoopback() {
		return canaries, fmt.Errorf("the gateway's canary is at the loopback address %s; exclude the gateway from the service mesh", canary)
	}
	body, err := c.gateway.fetchPath(ctx, c.transport, protocol.CanariesPath)
	if err != nil {
		return canaries, err
	}
	if err := json.Unmarshal(body, &canaries); err != nil {
		return canaries, fmt.Errorf("failed to parse the gateway's canaries: %w", err)
	}
	canaries.Gateway = reachability.Canary{Address: canary.String()}
	for _, canary := range []reachability.Canary{canaries.API, canaries.DNS} {
		if canary.Problem != "" {
			return canaries, fmt.Errorf("failed to check the pod's isolation, since a canary is not live: %s", canary.Problem)
		}
	}
	return canaries, nil
}

// serveCanaries relays the gateway's response at protocol.CanariesPath.
func (c *canaryClient) serveCanaries(w http.ResponseWriter, r *http.Request) {
	body, err := c.gateway.fetchPath(r.Context(), c.transport, protocol.CanariesPath)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	_, _ = w.Write(body)
}
