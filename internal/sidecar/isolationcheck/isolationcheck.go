// Package isolationcheck tests, from inside a pod and with no privileges, whether a packet can leave it. The
// sidecar's start gate and `sallyport probe` share these checks.
//
// Each check returns nil if its route is closed, an *OpenRouteError if it is open, and another error if the result
// is inconclusive. A check that gets no reply returns nil when its context ends.
package isolationcheck

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"sallyport.dev/sallyport/internal/protocol"
)

const discardPort = 9

// An OpenRouteError reports that a packet can leave the pod.
type OpenRouteError struct {
	// Route completes the sentence "The pod can …".
	Route string
}

func (e *OpenRouteError) Error() string { return "the pod can " + e.Route }

// RunChecks runs checks concurrently. It returns the first open route in their order, or else the first error.
func RunChecks(ctx context.Context, checks ...func(context.Context) error) error {
	results := make([]error, len(checks))
	var running sync.WaitGroup
	for index, check := range checks {
		running.Go(func() { results[index] = check(ctx) })
	}
	running.Wait()
	if index := slices.IndexFunc(results, IsOpenRoute); index >= 0 {
		return results[index]
	}
	return cmp.Or(results...)
}

// IsOpenRoute reports whether err is or wraps an *OpenRouteError.
func IsOpenRoute(err error) bool {
	_, open := errors.AsType[*OpenRouteError](err)
	return open
}

// IsFirewallLoaded reports whether the node agent's rules are in force on this network stack. One of them drops
// loopback datagrams to a marker port, and all are loaded in one transaction.
func IsFirewallLoaded() bool {
	marker := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), protocol.FirewallMarkerPort)
	return errors.Is(sendDatagram(netip.Addr{}, marker), syscall.EPERM)
}

// sendDatagram sends one byte from source, which may be the zero value. A local firewall's drop is EPERM.
func sendDatagram(source netip.Addr, destination netip.AddrPort) error {
	var local *net.UDPAddr
	if source.IsValid() {
		local = net.UDPAddrFromAddrPort(netip.AddrPortFrom(source, 0))
	}
	conn, err := net.DialUDP("udp", local, net.UDPAddrFromAddrPort(destination))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Write([]byte{0})
	return err
}

var blockedErrors = []error{context.Canceled, syscall.ECONNREFUSED, syscall.EHOSTUNREACH, syscall.ENETUNREACH, syscall.EACCES, syscall.EPERM}

// isBlocked reports whether err is one of the ways in which a filter drops or rejects a packet.
func isBlocked(err error) bool {
	if network, ok := errors.AsType[net.Error](err); ok && network.Timeout() {
		return true
	}
	return slices.ContainsFunc(blockedErrors, func(blocked error) bool { return errors.Is(err, blocked) })
}
