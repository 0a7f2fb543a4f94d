// Package sidecar implements the container that runs beside each agent. It holds the pod's tokens, relays the agent's
// requests to the gateway, and runs the start gate: a startup probe that keeps the agent's container from starting
// until the pod's network is isolated.
//
// The sidecar makes no policy decision. It imports no Kubernetes library, to keep its memory use low.
package sidecar

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"
)

const headerTimeout = 30 * time.Second

// Options configure Run.
type Options struct {
	// RelayListener accepts the agent's requests, and GateListener the kubelet's startup probe.
	RelayListener, GateListener net.Listener
	// Dir holds the tokens and the gateway's settings; see protocol.SidecarDir.
	Dir string
	// TrustBundlePath is the path to which the CA certificates for the agent are written.
	TrustBundlePath string
	// Warm is true for a pod in a warm pool. It has no workspace yet, so the gateway cannot authenticate it.
	Warm bool
	// GateTimeout is how long to wait for isolation. Run then fails, so that the cause appears in the pod's status.
	GateTimeout time.Duration
	// FirewallTimeout is how long to wait for the pod firewall before checking each route instead. Any value over
	// GateTimeout requires the firewall.
	FirewallTimeout time.Duration
	// NodeAddresses are the node's addresses, which the pod must not reach.
	NodeAddresses []netip.Addr
	// RefreshInterval is the interval at which Dir is reloaded and the workspace's owner replica is looked up.
	RefreshInterval time.Duration
}

// Run serves the relay and the start gate. It returns nil when ctx ends.
func Run(ctx context.Context, options Options) error {
	gateway, err := newGatewayClient(options.Dir, options.TrustBundlePath)
	if err != nil {
		return err
	}
	router := newOwnerRouter(gateway)
	defer router.closeIdleConnections()
	gate := newStartGate(gateway, options)
	defer gate.canaries.transport.CloseIdleConnections()

	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return serveListener(groupCtx, options.RelayListener, newRelay(router, options.RelayListener.Addr()))
	})
	group.Go(func() error { return serveListener(groupCtx, options.GateListener, gate) })
	group.Go(func() error { return gate.waitUntilIsolated(groupCtx, options.GateTimeout) })
	group.Go(func() error { return gateway.watchSettings(groupCtx, options.RefreshInterval) })
	group.Go(func() error { return router.trackOwner(groupCtx, options.RefreshInterval) })
	err = group.Wait()
	if ctx.Err() == nil {
		return err
	}
	return nil
}

// serveListener serves handler on listener until ctx ends. It does not drain requests, since the kubelet stops the
// sidecar only after the agent has exited.
func serveListener(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: headerTimeout}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return server.Serve(listener)
}
