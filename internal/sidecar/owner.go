package sidecar

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/protocol/forwarding"
)

// ownerDialTimeout is short because the Service is the fallback.
const ownerDialTimeout = 2 * time.Second

// ownerRouter sends the agent's requests directly to the gateway replica that owns the workspace. It uses the
// Service while that replica is unknown or unreachable; the replica behind the Service then forwards them.
//
// It gets the owner's address from a request of its own. A header on the agent's responses could come from an
// egress host.
type ownerRouter struct {
	gateway *gatewayClient
	service *connectionPool
	// owner is nil if the owner is unknown.
	owner atomic.Pointer[connectionPool]
	// activity signals that the agent has sent a request since the last lookup.
	activity chan struct{}
}

// connectionPool holds the connections to one replica, or to the Service if address is the zero value.
type connectionPool struct {
	address   netip.AddrPort
	transport *forwarding.Transport
	// verified is set once a lookup has succeeded over the pool.
	verified atomic.Bool
}

func newOwnerRouter(gateway *gatewayClient) *ownerRouter {
	r := &ownerRouter{gateway: gateway, activity: make(chan struct{}, 1)}
	r.service = r.newPool(netip.AddrPort{})
	return r
}

func (r *ownerRouter) newPool(address netip.AddrPort) *connectionPool {
	created := &connectionPool{address: address}
	created.transport = forwarding.NewTransport(func(ctx context.Context, _ string) (net.Conn, error) { return r.dialForPool(ctx, created) })
	return created
}

// RoundTrip sends one of the agent's requests.
func (r *ownerRouter) RoundTrip(request *http.Request) (*http.Response, error) {
	return r.selectPoolAndScheduleLookup().transport.RoundTrip(request)
}

// dialTunnel opens a connection for one of the agent's tunnels.
func (r *ownerRouter) dialTunnel(ctx context.Context) (net.Conn, error) {
	return r.dialForPool(ctx, r.selectPoolAndScheduleLookup())
}

// selectPoolAndScheduleLookup returns the current pool, and schedules a lookup of the owner.
func (r *ownerRouter) selectPoolAndScheduleLookup() *connectionPool {
	select {
	case r.activity <- struct{}{}:
	default:
	}
	return r.getCurrentPool()
}

func (r *ownerRouter) getCurrentPool() *connectionPool {
	if owner := r.owner.Load(); owner != nil {
		return owner
	}
	return r.service
}

// dialForPool connects to the address of target. If that fails, it stops using target and connects to the Service.
// Nothing has been sent by then, so the fallback cannot repeat a request.
func (r *ownerRouter) dialForPool(ctx context.Context, target *connectionPool) (net.Conn, error) {
	if target == r.service {
		return r.gateway.dialService(ctx)
	}
	ownerCtx, cancel := context.WithTimeout(ctx, ownerDialTimeout)
	defer cancel()
	conn, err := r.gateway.config.Load().dialer.DialContext(ownerCtx, "tcp", target.address.String())
	// A pool that is not in use yet is being verified, and must not appear to work.
	if err == nil || ctx.Err() != nil || !target.verified.Load() {
		return conn, err
	}
	r.owner.CompareAndSwap(target, nil)
	return r.gateway.dialService(ctx)
}

// trackOwner looks up the owner at most once per interval, and only while the agent sends requests.
func (r *ownerRouter) trackOwner(ctx context.Context, interval time.Duration) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-r.activity:
		}
		r.refreshOwner(ctx)
		if err := sleepContext(ctx, interval); err != nil {
			return err
		}
	}
}

// refreshOwner switches to the current owner once a request to it has succeeded. After an error it uses the Service.
func (r *ownerRouter) refreshOwner(ctx context.Context) {
	current := r.getCurrentPool()
	address, err := r.lookUpOwner(ctx, current)
	if err != nil {
		r.owner.Store(nil)
		return
	}
	if address == current.address {
		return
	}
	// The pod firewall rejects a replica's address until the node agent has learned it.
	next := r.newPool(address)
	if _, err := r.lookUpOwner(ctx, next); err != nil {
		r.owner.Store(nil)
		return
	}
	next.verified.Store(true)
	r.owner.Store(next)
}

// lookUpOwner requests the owner's address over the pool via.
func (r *ownerRouter) lookUpOwner(ctx context.Context, via *connectionPool) (netip.AddrPort, error) {
	body, err := r.gateway.fetchPath(ctx, via.transport, protocol.OwnerPath)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return netip.ParseAddrPort(string(body))
}

func (r *ownerRouter) closeIdleConnections() {
	r.service.transport.CloseIdleConnections()
	r.getCurrentPool().transport.CloseIdleConnections()
}
