package quota

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
)

const (
	// trafficUnitBytes is one unit of trafficRates.
	trafficUnitBytes = 128 << 10
	// unauthenticatedFactor multiplies the cost of a request or connection that identifies no workspace.
	unauthenticatedFactor = 2
)

// NewListener returns a listener that charges each connection to its source address, and closes those over the limit
// unread. After ChargeConnectionToWorkspace a connection is charged to its workspace, since a mesh may give all pods one
// address.
func (q *Quotas) NewListener(inner net.Listener) net.Listener { return listener{inner, q} }

type listener struct {
	net.Listener
	quotas *Quotas
}

func (l listener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		lease := l.quotas.NewLease(Workspace{})
		lease.tenant, _, _ = net.SplitHostPort(accepted.RemoteAddr().String())
		if lease.Acquire(unauthenticatedConnections) == nil {
			return &conn{Conn: accepted, addressLease: lease, lease: lease}, nil
		}
		lease.Release()
		_ = accepted.Close()
	}
}

type conn struct {
	net.Conn
	addressLease   *Lease
	handshakeDelay sync.Once
	transferred    atomic.Int64

	mu sync.Mutex
	// lease is addressLease until the connection is identified, and nil once it is closed.
	lease *Lease
	// rejectedLease is an empty lease of the workspace whose limit the connection exceeded. It is charged in place of
	// the address, which may be that of a forwarding replica. The connection keeps its slot in addressLease until it closes.
	rejectedLease *Lease
}

// Read delays the TLS handshake if the address's earlier connections were never authenticated.
func (c *conn) Read(p []byte) (int, error) {
	c.handshakeDelay.Do(func() { c.throttleAddress(context.Background(), 0) })
	n, err := c.Conn.Read(p)
	c.throttleTraffic(n)
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	c.throttleTraffic(len(p))
	return c.Conn.Write(p)
}

// throttleTraffic applies to every kind of stream and tunnel, since all their bytes pass through conn.
func (c *conn) throttleTraffic(size int) {
	transferred := c.transferred.Add(int64(size))
	units := transferred/trafficUnitBytes - (transferred-int64(size))/trafficUnitBytes
	if units == 0 {
		return
	}
	c.mu.Lock()
	lease := cmp.Or(c.rejectedLease, c.lease)
	c.mu.Unlock()
	if lease != nil {
		_, delay := lease.consumeUnits(lease.quotas.traffic, float64(units))
		_ = lease.quotas.sleepFor(context.Background(), min(delay, maxDelay))
	}
}

func (c *conn) throttleAddress(ctx context.Context, units float64) {
	q := c.addressLease.quotas
	_, delay := c.addressLease.consumeUnits(q.unauthenticated, units)
	_ = q.sleepFor(ctx, min(delay, maxDelay)) // A client that has disconnected need not wait.
}

func (c *conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lease == c.addressLease && c.rejectedLease == nil {
		c.lease.consumeUnits(c.lease.quotas.unauthenticated, unauthenticatedFactor*handshakeUnits)
	}
	if c.lease != nil {
		c.lease.Release()
		c.lease = nil
	}
	return c.Conn.Close()
}

type connKey struct{}

// ConnContext is for the field of that name in the http.Server behind NewListener, with or without TLS in between.
func ConnContext(ctx context.Context, accepted net.Conn) context.Context {
	if secured, ok := accepted.(*tls.Conn); ok {
		accepted = secured.NetConn()
	}
	return context.WithValue(ctx, connKey{}, accepted)
}

// ThrottleUnauthenticated charges a request that identifies no workspace to its source address, and delays it if that
// address is over its fair rate. ctx is the request's context.
func ThrottleUnauthenticated(ctx context.Context) {
	if c, ok := ctx.Value(connKey{}).(*conn); ok {
		c.throttleAddress(ctx, unauthenticatedFactor*requestUnits)
	}
}

// ChargeConnectionToWorkspace charges the connection of the request whose context is ctx to workspace. It fails if
// workspace has too many connections.
func ChargeConnectionToWorkspace(ctx context.Context, workspace Workspace) error {
	c, ok := ctx.Value(connKey{}).(*conn)
	if !ok {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lease != c.addressLease {
		return nil
	}
	lease := c.lease.quotas.NewLease(workspace)
	if c.rejectedLease == nil {
		lease.consumeUnits(lease.quotas.requests, handshakeUnits)
	}
	if err := lease.Acquire(Connections); err != nil {
		lease.Release()
		c.rejectedLease = lease
		return err
	}
	c.addressLease.Release()
	c.lease, c.rejectedLease = lease, nil
	return nil
}
