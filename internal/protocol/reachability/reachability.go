// Package reachability tests whether a canary can be reached. A canary is a destination that is known to be up, and
// that a sandbox must not reach. The gateway and the sidecar run the same tests, from outside and inside the sandbox.
package reachability

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"
)

const (
	// ReplyTimeout is long enough for a reply to a retransmitted packet.
	ReplyTimeout   = 2500 * time.Millisecond
	resendInterval = 500 * time.Millisecond

	// dnsQuery is a DNS query without its leading ID, for the address of kubernetes.default.svc.cluster.local. Any
	// response shows that the server is reachable.
	dnsQuery = "\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00" + "\x0akubernetes\x07default\x03svc\x07cluster\x05local\x00" + "\x00\x01\x00\x01"
)

// Canaries is the JSON response at protocol.CanariesPath. A missing reply shows isolation only if the destination is
// live, so the gateway verifies each from outside any sandbox.
type Canaries struct{ Gateway, API, DNS Canary }

// Canary is an address and, unless it is live, the error with which the gateway failed to reach it.
type Canary struct{ Address, Problem string }

// VerifyCanaries connects to gatewayAddress and apiAddress, and queries the first name server in the file resolvConf.
func VerifyCanaries(ctx context.Context, gatewayAddress, apiAddress, resolvConf string) Canaries {
	verify := func(address string, reach func(context.Context, string) error) Canary {
		ctx, cancel := context.WithTimeout(ctx, ReplyTimeout)
		defer cancel()
		if err := reach(ctx, address); err != nil {
			return Canary{address, err.Error()}
		}
		return Canary{Address: address}
	}
	canaries := Canaries{Gateway: verify(gatewayAddress, ConnectTCP), API: verify(apiAddress, ConnectTCP), DNS: Canary{Problem: "the gateway has no name server"}}
	if servers := ReadNameServers(resolvConf); len(servers) > 0 {
		canaries.DNS = verify(servers[0].String(), QueryDNS)
	}
	return canaries
}

// ReadNameServers returns the name servers in the file resolvConf.
func ReadNameServers(resolvConf string) (servers []netip.AddrPort) {
	text, _ := os.ReadFile(resolvConf) // A missing file names none.
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" {
			if address, err := netip.ParseAddr(words[1]); err == nil {
				servers = append(servers, netip.AddrPortFrom(address, 53))
			}
		}
	}
	return servers
}

// dialAddress accepts only an IP address, so that no name is resolved and an empty one does not mean this host.
func dialAddress(ctx context.Context, network, address string) (net.Conn, error) {
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

// ConnectTCP returns nil if address accepts a TCP connection before ctx ends.
func ConnectTCP(ctx context.Context, address string) error {
	conn, err := dialAddress(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// QueryDNS returns nil if the name server at address replies over UDP before ctx ends.
func QueryDNS(ctx context.Context, address string) error {
	conn, err := dialAddress(ctx, "udp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	id, reply := rand.Text()[:2], make([]byte, 512)
	for {
		_ = conn.SetDeadline(time.Now().Add(resendInterval))
		if _, err = conn.Write([]byte(id + dnsQuery)); err == nil {
			_, err = conn.Read(reply)
		}
		switch {
		case err == nil && !bytes.HasPrefix(reply, []byte(id)):
			return errors.New("the reply does not have the ID of the DNS query")
		case err != nil && ctx.Err() != nil:
			return ctx.Err()
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		}
	}
}
