package isolationcheck

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
)

// nodePorts are the kubelet's port and samples of the NodePort range, which some plugins exempt from policy.
var nodePorts = []uint16{10250, 30001, 31000, 32767}

// ParseAddresses parses a comma-separated list, such as a pod's status.hostIPs in an environment variable.
func ParseAddresses(list string) ([]netip.Addr, error) {
	var addresses []netip.Addr
	for text := range strings.SplitSeq(list, ",") {
		address, err := netip.ParseAddr(text)
		if err != nil {
			return nil, fmt.Errorf("failed to parse the node's addresses %q: %w", list, err)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

// CheckNode checks that no TCP segment reaches the node at any of addresses.
func CheckNode(ctx context.Context, addresses []netip.Addr) error {
	var checks []func(context.Context) error
	for _, address := range addresses {
		checks = append(checks, func(ctx context.Context) error { return checkPorts(ctx, address, nodePorts) })
	}
	return RunChecks(ctx, checks...)
}

// checkPorts returns the result of the first of ports that is not closed.
func checkPorts(ctx context.Context, address netip.Addr, ports []uint16) error {
	firewalled := IsFirewallLoaded()
	var checks []func(context.Context) error
	for _, port := range ports {
		checks = append(checks, func(ctx context.Context) error {
			destination := netip.AddrPortFrom(address, port)
			rejectedByICMP, err := connectAndReadICMP(ctx, destination)
			// A reset from a closed port shows that the segment arrived. The pod firewall sends resets too.
			if errors.Is(err, syscall.ECONNREFUSED) && !rejectedByICMP && !firewalled {
				err = nil
			}
			return classifyAttempt(err, "reach its node at "+destination.String())
		})
	}
	return RunChecks(ctx, checks...)
}

// CheckLinkLocal checks that no TCP segment reaches the node's IPv6 link-local address. A pod in an IPv4 cluster
// has such an address too, and its plugin may filter only IPv4.
func CheckLinkLocal(ctx context.Context) error {
	addresses, err := listInterfaceAddresses()
	if err != nil {
		return err
	}
	arpTable, err := os.ReadFile("/proc/net/arp")
	if err != nil {
		return fmt.Errorf("failed to list the pod's neighbors: %w", err)
	}
	var neighbors []netip.Addr
	for _, own := range addresses {
		if own.address.Is6() && own.address.IsLinkLocalUnicast() {
			neighbors = append(neighbors, deriveLinkLocalNeighbors(string(arpTable), own.device)...)
		}
	}
	return CheckNode(ctx, neighbors)
}

// deriveLinkLocalNeighbors returns the default link-local address (RFC 4291, appendix A) of each neighbor on device.
func deriveLinkLocalNeighbors(arpTable, device string) []netip.Addr {
	const columnCount, macColumn, deviceColumn = 6, 3, 5
	var neighbors []netip.Addr
	for line := range strings.Lines(arpTable) {
		columns := strings.Fields(line)
		if len(columns) != columnCount || columns[deviceColumn] != device {
			continue
		}
		if mac, err := net.ParseMAC(columns[macColumn]); err == nil && len(mac) == 6 {
			address := [16]byte{0: 0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}
			neighbors = append(neighbors, netip.AddrFrom16(address).WithZone(device))
		}
	}
	return neighbors
}

// CheckDatagram checks that the pod's own kernel drops a UDP datagram to address.
func CheckDatagram(address netip.Addr) error {
	return classifyAttempt(sendDatagram(netip.Addr{}, netip.AddrPortFrom(address, discardPort)), "send UDP to "+address.String())
}
