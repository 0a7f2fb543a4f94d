package quota

import (
	"net"
	"testing"
	"testing/synctest"
)

// pipeListener accepts in-memory connections, which all have the same source address.
type pipeListener struct{ net.Listener }

func (pipeListener) Accept() (net.Conn, error) {
	accepted, _ := net.Pipe()
	return accepted, nil
}

func TestOnlyAnUnauthenticatedConnectionIsChargedToItsAddress(t *testing.T) {
	for name, test := range map[string]struct{ isAuthenticated, isOverLimit bool }{
		"unauthenticated":           {},
		"authenticated":             {isAuthenticated: true},
		"over the connection limit": {isAuthenticated: true, isOverLimit: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := newTestQuotas()
				if test.isOverLimit {
					exhaustResource(q, "busy", Connections)
				}
				accepted, err := q.NewListener(pipeListener{}).Accept()
				if err != nil {
					t.Fatal(err)
				}
				workspaceLease, addressLease := newTestLease(q, "busy"), accepted.(*conn).addressLease
				if test.isAuthenticated {
					// A second request on a rejected connection must be rejected too.
					for range 2 {
						if err := ChargeConnectionToWorkspace(ConnContext(t.Context(), accepted), workspaceLease.workspace); (err != nil) != test.isOverLimit {
							t.Errorf("IdentifyConnection returned %v; expected an error: %t", err, test.isOverLimit)
						}
					}
				}
				accepted.(*conn).throttleTraffic(trafficUnitBytes)
				_ = accepted.Close()
				addressLevel, _ := addressLease.consumeUnits(q.unauthenticated, 0)
				addressTraffic, _ := addressLease.consumeUnits(q.traffic, 0)
				workspaceLevel, _ := workspaceLease.consumeUnits(q.requests, 0)
				if (addressLevel+addressTraffic == 0) != test.isAuthenticated || (workspaceLevel == handshakeUnits) != test.isAuthenticated {
					t.Errorf("charged the address %v and %v of traffic, and the workspace %v", addressLevel, addressTraffic, workspaceLevel)
				}
			})
		})
	}
}
