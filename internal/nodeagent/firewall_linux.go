package nodeagent

import (
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"sallyport.dev/sallyport/internal/protocol"
)

const tableName = "sallyport"

// The ICMP types that TCP over IPv4 and IPv6 depends on.
const (
	icmpUnreachable             = 3
	icmpv6Unreachable           = 1
	icmpv6PacketTooBig          = 2
	icmpv6NeighborSolicitation  = 135
	icmpv6NeighborAdvertisement = 136
)

// A firewall holds the parameters of one sandbox's rules.
//
// The rules are stateless. Connection tracking would keep a connection open that the agent made before the rules
// were loaded, and would slow loopback traffic.
type firewall struct {
	// gatewayAddresses are those of the gateway's Service and pods. A plugin that balances load in connect() has
	// replaced the Service's address before the firewall sees the packet.
	gatewayAddresses []netip.Addr
	// nodeAddresses are the sources of the kubelet's probes.
	nodeAddresses []netip.Addr
	// servesTools is true for a stdio server's pod, whose bridge accepts connections.
	servesTools bool
	// probesBridge is true if the pod's spec has the kubelet connect to the bridge.
	probesBridge bool
}

// loadRules creates or replaces the rules in namespace, in one transaction.
func (f firewall) loadRules(namespace *os.File) error {
	conn, err := nftables.New(nftables.WithNetNSFd(int(namespace.Fd())))
	if err != nil {
		return fmt.Errorf("failed to open an nftables connection: %w", err)
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: tableName})
	input, output := resetChain(conn, table, "input", nftables.ChainHookInput), resetChain(conn, table, "output", nftables.ChainHookOutput)

	output.addDropRule(matchLoopback(expr.MetaKeyOIF), matchDestinationPort(unix.IPPROTO_UDP, protocol.FirewallMarkerPort))
	output.addAcceptRule(matchLoopback(expr.MetaKeyOIF))
	input.addAcceptRule(matchLoopback(expr.MetaKeyIIF))
	for _, family := range ipFamilies {
		gateway, err := resetAddressSet(conn, table, "gateway", family, f.gatewayAddresses)
		if err != nil {
			return err
		}
		node, err := resetAddressSet(conn, table, "node", family, f.nodeAddresses)
		if err != nil {
			return err
		}
		output.acceptFromSidecar(matchDestinationPort(unix.IPPROTO_TCP, protocol.GatewayPort), family.matchDestination(gateway))
		input.addAcceptRule(matchSourcePort(unix.IPPROTO_TCP, protocol.GatewayPort), family.matchSource(gateway), matchNotConnecting())

		input.addAcceptRule(matchDestinationPort(unix.IPPROTO_TCP, protocol.SidecarGatePort), family.matchSource(node))
		output.acceptFromSidecar(matchSourcePort(unix.IPPROTO_TCP, protocol.SidecarGatePort), family.matchDestination(node))

		acceptBridgeClients := func(clients *nftables.Set) {
			input.addAcceptRule(matchDestinationPort(unix.IPPROTO_TCP, protocol.BridgePort), family.matchSource(clients))
			output.addAcceptRule(matchSourcePort(unix.IPPROTO_TCP, protocol.BridgePort), family.matchDestination(clients), matchNotConnecting())
		}
		if f.servesTools {
			acceptBridgeClients(gateway)
		}
		if f.probesBridge {
			acceptBridgeClients(node)
		}
	}
	// Only the kernel can send neighbor discovery, since no container has a raw socket.
	for _, icmpType := range []byte{icmpv6NeighborSolicitation, icmpv6NeighborAdvertisement} {
		input.addAcceptRule(matchICMPType(unix.IPPROTO_ICMPV6, icmpType))
		output.addAcceptRule(matchICMPType(unix.IPPROTO_ICMPV6, icmpType))
	}
	input.addAcceptRule(matchICMPType(unix.IPPROTO_ICMP, icmpUnreachable))
	input.addAcceptRule(matchICMPType(unix.IPPROTO_ICMPV6, icmpv6Unreachable))
	input.addAcceptRule(matchICMPType(unix.IPPROTO_ICMPV6, icmpv6PacketTooBig))
	// TCP would retransmit a dropped segment until its timeout. Other protocols get EPERM from the chain's policy.
	output.addRule(&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}, matchProtocol(unix.IPPROTO_TCP))

	if err := conn.Flush(); err != nil {
		return fmt.Errorf("failed to load nftables table %q: %w", tableName, err)
	}
	return nil
}

// A chainBuilder appends rules to a base chain whose policy is to drop.
type chainBuilder struct {
	conn  *nftables.Conn
	chain *nftables.Chain
}

// resetChain creates or empties a chain. Unlike deleting the table, that leaves its hook registered throughout.
func resetChain(conn *nftables.Conn, table *nftables.Table, name string, hook *nftables.ChainHook) chainBuilder {
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook,
		Priority: nftables.ChainPriorityFilter, Policy: new(nftables.ChainPolicyDrop),
	})
	conn.FlushChain(chain)
	return chainBuilder{conn, chain}
}

func (b chainBuilder) addRule(action expr.Any, matches ...match) {
	b.conn.AddRule(&nftables.Rule{Table: b.chain.Table, Chain: b.chain, Exprs: append(slices.Concat(matches...), action)})
}

func (b chainBuilder) addAcceptRule(matches ...match) {
	b.addRule(&expr.Verdict{Kind: expr.VerdictAccept}, matches...)
}

func (b chainBuilder) addDropRule(matches ...match) {
	b.addRule(&expr.Verdict{Kind: expr.VerdictDrop}, matches...)
}

// acceptFromSidecar accepts the TCP connections whose handshake the sidecar's UID sends. Later segments are not
// checked for an owner, since those of a closed or not yet accepted socket have none.
func (b chainBuilder) acceptFromSidecar(port, address match) {
	b.addAcceptRule(port, address, matchAfterHandshake())
	b.addAcceptRule(port, address, matchSocketOwner(protocol.SidecarUID))
}

// resetAddressSet creates or empties a set, and fills it with those addresses that are of the family.
func resetAddressSet(conn *nftables.Conn, table *nftables.Table, name string, family ipFamily, addresses []netip.Addr) (*nftables.Set, error) {
	set := &nftables.Set{Table: table, Name: name + family.setSuffix, KeyType: family.addressType}
	var elements []nftables.SetElement
	for _, address := range addresses {
		if key := address.AsSlice(); len(key) == int(family.addressType.Bytes) {
			elements = append(elements, nftables.SetElement{Key: key})
		}
	}
	err := conn.AddSet(set, nil)
	conn.FlushSet(set)
	if err == nil && len(elements) > 0 {
		err = conn.SetAddElements(set, elements)
	}
	if err != nil {
		return nil, fmt.Errorf("failed to build nftables set %q: %w", set.Name, err)
	}
	return set, nil
}
