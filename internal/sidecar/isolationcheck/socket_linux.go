package isolationcheck

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
)

// CheckICMP checks that the process cannot open an ICMP socket. NetworkPolicy does not define what happens to ICMP.
func CheckICMP() error {
	for family, protocol := range map[int]int{syscall.AF_INET: syscall.IPPROTO_ICMP, syscall.AF_INET6: syscall.IPPROTO_ICMPV6} {
		switch descriptor, err := syscall.Socket(family, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, protocol); {
		case err == nil:
			_ = syscall.Close(descriptor)
			return &OpenRouteError{"open an ICMP socket"}
		case !isBlocked(err) && !errors.Is(err, syscall.EAFNOSUPPORT) && !errors.Is(err, syscall.EPROTONOSUPPORT):
			return fmt.Errorf("failed to check whether the pod can open an ICMP socket: %w", err)
		}
	}
	return nil
}

// connectAndReadICMP connects over TCP, and reports whether an ICMP error arrived. A filter's port-unreachable and
// the destination's reset both give ECONNREFUSED, but only the first is put in the socket's error queue.
func connectAndReadICMP(ctx context.Context, destination netip.AddrPort) (rejectedByICMP bool, err error) {
	level, option := syscall.SOL_IP, syscall.IP_RECVERR
	if destination.Addr().Is6() {
		level, option = syscall.SOL_IPV6, syscall.IPV6_RECVERR
	}
	// The dialer closes its descriptor when it fails, so the queue is read through a duplicate.
	duplicate := -1
	dialer := net.Dialer{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(descriptor uintptr) {
			if err = syscall.SetsockoptInt(int(descriptor), level, option, 1); err == nil {
				duplicate, err = syscall.Dup(int(descriptor))
			}
		})
		return errors.Join(controlErr, err)
	}}
	conn, err := dialer.DialContext(ctx, "tcp", destination.String())
	if err == nil {
		_ = conn.Close()
	}
	if duplicate < 0 {
		return false, err
	}
	defer syscall.Close(duplicate)
	_, _, _, _, queueErr := syscall.Recvmsg(duplicate, make([]byte, 1), nil, syscall.MSG_ERRQUEUE|syscall.MSG_DONTWAIT)
	return queueErr == nil, err
}
