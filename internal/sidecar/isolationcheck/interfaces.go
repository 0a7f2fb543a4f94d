package isolationcheck

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// An interfaceAddress is one address of a device that is up and is not loopback.
type interfaceAddress struct {
	device  string
	address netip.Addr
}

func listInterfaceAddresses() ([]interfaceAddress, error) {
	devices, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("failed to list the pod's interfaces: %w", err)
	}
	var found []interfaceAddress
	for _, device := range devices {
		if device.Flags&(net.FlagUp|net.FlagLoopback) != net.FlagUp {
			continue
		}
		addresses, err := device.Addrs()
		if err != nil {
			return nil, fmt.Errorf("failed to list the addresses of interface %s: %w", device.Name, err)
		}
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil {
				found = append(found, interfaceAddress{device.Name, prefix.Addr()})
			}
		}
	}
	return found, nil
}

// CheckInterfaces checks that the pod has one interface, or that its own kernel drops a datagram on each. Network
// plugins enforce policy on the first interface only.
func CheckInterfaces() error {
	addresses, err := listInterfaceAddresses()
	if err != nil {
		return err
	}
	var devices []string
	for _, own := range addresses {
		devices = append(devices, own.device)
	}
	if devices = slices.Compact(devices); len(devices) <= 1 {
		return nil
	}
	for _, own := range addresses {
		if err := classifyAttempt(own.sendToAllNodes(), "send packets on each of its interfaces "+strings.Join(devices, " and ")); err != nil {
			return err
		}
	}
	return nil
}

// sendToAllNodes sends a datagram to the link's all-nodes group, which needs no route and no known neighbor.
func (a interfaceAddress) sendToAllNodes() error {
	if a.address.Is4() {
		return sendDatagram(a.address, netip.AddrPortFrom(netip.AddrFrom4([4]byte{224, 0, 0, 1}), discardPort))
	}
	return sendDatagram(netip.Addr{}, netip.AddrPortFrom(netip.IPv6LinkLocalAllNodes().WithZone(a.device), discardPort))
}
