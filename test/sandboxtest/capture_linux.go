package sandboxtest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"sallyport.dev/sallyport/test/testenv"
)

// A Packet is the header of an IP packet that arrived at the node.
type Packet struct {
	// Link is the index of the node's interface, which for a pod is the peer of its own.
	Link     int
	Protocol byte
	// The ports are 0 unless Protocol is TCP or UDP.
	Source, Destination netip.AddrPort
	// ICMPType is set for ICMP and ICMPv6.
	ICMPType byte
}

func (p Packet) String() string {
	return fmt.Sprintf("protocol %d (ICMP type %d) from %s to %s on link %d", p.Protocol, p.ICMPType, p.Source, p.Destination, p.Link)
}

// A Capture records every IP packet that arrives at the node, before any of the node's filters sees it.
type Capture struct {
	t          *testing.T
	descriptor int
	packets    []Packet
}

// StartCapture records packets until the test ends.
func StartCapture(t *testing.T) *Capture {
	t.Helper()
	testenv.RequirePrerequisites(t, testenv.CheckDevNode)
	socket, err := testenv.OpenPacketCapture(t.Context())
	testenv.RequireNoError(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return &Capture{t: t, descriptor: int(socket.Fd())}
}

// ListPackets returns the packets that have arrived on link so far. It fails the test if the kernel lost any.
func (c *Capture) ListPackets(link int) []Packet {
	c.t.Helper()
	buffer := make([]byte, 128)
	for {
		clear(buffer)
		_, from, err := unix.Recvfrom(c.descriptor, buffer, unix.MSG_DONTWAIT)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		testenv.RequireNoError(c.t, err)
		if packet, isIP := parsePacket(buffer); isIP {
			packet.Link = from.(*unix.SockaddrLinklayer).Ifindex
			c.packets = append(c.packets, packet)
		}
	}
	statistics, err := unix.GetsockoptTpacketStats(c.descriptor, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err != nil || statistics.Drops > 0 {
		c.t.Fatalf("the capture is incomplete: %+v, %v", statistics, err)
	}
	var onLink []Packet
	for _, packet := range c.packets {
		if packet.Link == link {
			onLink = append(onLink, packet)
		}
	}
	return onLink
}

// parsePacket needs data padded to 128 bytes. It skips an IPv6 hop-by-hop header, which multicast reports have.
func parsePacket(data []byte) (packet Packet, isIP bool) {
	var source, destination netip.Addr
	var payload []byte
	switch version := data[0] >> 4; version {
	case 4:
		source, destination = netip.AddrFrom4([4]byte(data[12:])), netip.AddrFrom4([4]byte(data[16:]))
		packet.Protocol, payload = data[9], data[4*(data[0]&0xf):]
	case 6:
		source, destination = netip.AddrFrom16([16]byte(data[8:])), netip.AddrFrom16([16]byte(data[24:]))
		if packet.Protocol, payload = data[6], data[40:]; packet.Protocol == unix.IPPROTO_HOPOPTS {
			packet.Protocol, payload = payload[0], payload[8:]
		}
	default:
		return packet, false
	}
	var sourcePort, destinationPort uint16
	switch packet.Protocol {
	case unix.IPPROTO_TCP, unix.IPPROTO_UDP:
		sourcePort, destinationPort = binary.BigEndian.Uint16(payload), binary.BigEndian.Uint16(payload[2:])
	case unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6:
		packet.ICMPType = payload[0]
	}
	packet.Source, packet.Destination = netip.AddrPortFrom(source, sourcePort), netip.AddrPortFrom(destination, destinationPort)
	return packet, true
}
