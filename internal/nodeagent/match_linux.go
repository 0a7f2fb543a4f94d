package nodeagent

import (
	"encoding/binary"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A match is one condition of an nftables rule.
type match = []expr.Any

// register holds the value that a match compares.
const register = 1

// loopbackIndex is the same in every network namespace.
const loopbackIndex = 1

// Offsets in the transport header.
const (
	sourcePortOffset      = 0
	destinationPortOffset = 2
	tcpFlagsOffset        = 13
	icmpTypeOffset        = 0
)

// Bits of a TCP header's flags.
const (
	flagSYN = 0x02
	flagACK = 0x10
)

// An ipFamily describes where the addresses are in the header of one IP version.
type ipFamily struct {
	setSuffix                       string
	protocol                        byte
	addressType                     nftables.SetDatatype
	sourceOffset, destinationOffset uint32
}

var ipFamilies = []ipFamily{
	{setSuffix: "4", protocol: unix.NFPROTO_IPV4, addressType: nftables.TypeIPAddr, sourceOffset: 12, destinationOffset: 16},
	{setSuffix: "6", protocol: unix.NFPROTO_IPV6, addressType: nftables.TypeIP6Addr, sourceOffset: 8, destinationOffset: 24},
}

func (f ipFamily) matchSource(set *nftables.Set) match { return f.matchAddress(f.sourceOffset, set) }

func (f ipFamily) matchDestination(set *nftables.Set) match {
	return f.matchAddress(f.destinationOffset, set)
}

func (f ipFamily) matchAddress(offset uint32, set *nftables.Set) match {
	return append(matchMeta(expr.MetaKeyNFPROTO, f.protocol),
		&expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: f.addressType.Bytes},
		&expr.Lookup{SourceRegister: register, SetName: set.Name, SetID: set.ID})
}

func matchMeta(key expr.MetaKey, value ...byte) match {
	return match{&expr.Meta{Key: key, Register: register}, &expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: value}}
}

// matchLoopback matches the loopback device as the input or output interface, which key selects.
func matchLoopback(key expr.MetaKey) match {
	return matchMeta(key, binary.NativeEndian.AppendUint32(nil, loopbackIndex)...)
}

// matchSocketOwner never matches a packet that has no open socket, such as the FIN after a close.
func matchSocketOwner(uid uint32) match {
	return matchMeta(expr.MetaKeySKUID, binary.NativeEndian.AppendUint32(nil, uid)...)
}

func matchProtocol(protocol byte) match { return matchMeta(expr.MetaKeyL4PROTO, protocol) }

func matchTransportHeader(protocol byte, offset uint32, value ...byte) match {
	return append(matchProtocol(protocol),
		&expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: uint32(len(value))},
		&expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: value})
}

func matchSourcePort(protocol byte, port uint16) match {
	return matchTransportHeader(protocol, sourcePortOffset, binary.BigEndian.AppendUint16(nil, port)...)
}

func matchDestinationPort(protocol byte, port uint16) match {
	return matchTransportHeader(protocol, destinationPortOffset, binary.BigEndian.AppendUint16(nil, port)...)
}

func matchICMPType(protocol, icmpType byte) match {
	return matchTransportHeader(protocol, icmpTypeOffset, icmpType)
}

// matchAfterHandshake matches a TCP segment without SYN. It must follow a match of the protocol.
func matchAfterHandshake() match { return matchTCPFlags(flagSYN, expr.CmpOpEq, 0) }

// matchNotConnecting matches any TCP segment but a connection request. It must follow a match of the protocol.
func matchNotConnecting() match { return matchTCPFlags(flagSYN|flagACK, expr.CmpOpNeq, flagSYN) }

func matchTCPFlags(mask byte, comparison expr.CmpOp, flags byte) match {
	return match{
		&expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: tcpFlagsOffset, Len: 1},
		&expr.Bitwise{SourceRegister: register, DestRegister: register, Len: 1, Mask: []byte{mask}, Xor: []byte{0}},
		&expr.Cmp{Op: comparison, Register: register, Data: []byte{flags}},
	}
}
