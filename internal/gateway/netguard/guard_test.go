package netguard

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

var errNoNetwork = errors.New("these tests open no socket")

// fakeNetwork replaces the resolver and the dialer.
type fakeNetwork struct {
	// lookupResults has the addresses that each successive lookup returns.
	lookupResults    [][]string
	resolved, dialed []string
	// peer, if set, gets the other end of each connection.
	peer func(net.Conn)
}

func (n *fakeNetwork) newGuard(t *testing.T, options Options) *Guard {
	t.Helper()
	options.Lookup = func(_ context.Context, _, name string) (addresses []netip.Addr, _ error) {
		for _, text := range n.lookupResults[len(n.resolved)] {
			addresses = append(addresses, netip.MustParseAddr(text))
		}
		n.resolved = append(n.resolved, name)
		return addresses, nil
	}
	options.Dial = func(_ context.Context, _, address string) (net.Conn, error) {
		n.dialed = append(n.dialed, address)
		if n.peer == nil {
			return nil, errNoNetwork
		}
		clientConn, peerConn := net.Pipe()
		go n.peer(peerConn)
		return clientConn, nil
	}
	guard, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	return guard
}

func mustParseRanges(t *testing.T, texts ...string) []netip.Prefix {
	t.Helper()
	parsed, err := ParseRanges(texts...)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func isBlocked(err error) bool {
	_, blocked := errors.AsType[*BlockedAddressError](err)
	return blocked
}

func assertAddresses(t *testing.T, guard *Guard, allowed, blocked string) {
	t.Helper()
	for text := range strings.FieldsSeq(allowed) {
		t.Run(text, func(t *testing.T) {
			if err := guard.CheckAddress(text, netip.MustParseAddr(text)); err != nil {
				t.Error(err)
			}
		})
	}
	for text := range strings.FieldsSeq(blocked) {
		t.Run(text, func(t *testing.T) {
			if !isBlocked(guard.CheckAddress(text, netip.MustParseAddr(text))) {
				t.Errorf("%s is not blocked", text)
			}
		})
	}
}

func TestOnlyPublicAddressesAreAllowedByDefault(t *testing.T) {
	assertAddresses(t, new(fakeNetwork).newGuard(t, Options{}),
		"11.0.0.1 172.32.0.1 100.128.0.1 2600::1 ::ffff:11.0.0.1 64:ff9b::11.0.0.1",
		`10.0.0.1 172.31.255.255 192.168.0.1 100.64.0.1 127.9.9.9 0.0.0.0 169.254.0.1 198.18.0.1 198.51.100.1 224.0.0.1 255.255.255.255
		:: ::1 fe80::1%eth0 fd12::1 ff02::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1::1 2001::1 2001:db8::1`)
}

func TestNarrowestRangeDecides(t *testing.T) {
	guard := new(fakeNetwork).newGuard(t, Options{
		AllowedRanges: mustParseRanges(t, "0.0.0.0/0", " 10.0.0.0/8", "10.96.0.50", "fd12::1/64", ""),
		ClusterRanges: mustParseRanges(t, "10.96.0.0/12", "11.5.0.0/16"),
	})
	assertAddresses(t, guard, "10.1.0.1 ::ffff:10.1.0.1 10.96.0.50 fd12::2 11.6.0.1", "10.96.0.1 11.5.0.1 127.0.0.1 192.168.0.1 fd13::1")
}

func TestInvalidOptionsAreRejectedWithoutQuotingThePassword(t *testing.T) {
	if _, err := ParseRanges("10.0.0.0/33"); err == nil || !strings.Contains(err.Error(), "10.0.0.0/33") {
		t.Errorf("got %v", err)
	}
	for name, options := range map[string]Options{"extra CAs": {ExtraCAs: []byte("not PEM")}, "proxy URL": {Proxy: Proxy{URL: "socks5://ada:hunter2@proxy.test"}}} {
		t.Run(name, func(t *testing.T) {
			if _, err := New(options); err == nil || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestTheAddressThatWasCheckedIsTheOneDialled(t *testing.T) {
	n := &fakeNetwork{lookupResults: [][]string{{"2600::1", "::ffff:11.0.0.1"}, {"10.0.0.1"}, {"11.0.0.1", "127.0.0.1"}}}
	guard := n.newGuard(t, Options{})
	if _, err := guard.DialContext(t.Context(), "tcp", "API.Example.test:443"); !errors.Is(err, errNoNetwork) {
		t.Errorf("a public address returned %v", err)
	}
	for _, lookupResult := range n.lookupResults[1:] {
		if _, err := guard.DialContext(t.Context(), "tcp", "api.example.test:443"); !isBlocked(err) {
			t.Errorf("%v returned %v", lookupResult, err)
		}
	}
	if !slices.Equal(n.dialed, []string{"[2600::1]:443", "11.0.0.1:443"}) || !slices.Equal(n.resolved, slices.Repeat([]string{"api.example.test."}, 3)) {
		t.Errorf("resolved %v and dialled %v", n.resolved, n.dialed)
	}
}

func TestPrivateAddressIsBlockedInEachEncodingAndThroughAProxy(t *testing.T) {
	for route, proxy := range map[string]Proxy{"direct": {}, "proxy": {URL: "http://proxy.test", ResolvesNames: true}} {
		n := &fakeNetwork{}
		client := &http.Client{Transport: n.newGuard(t, Options{Proxy: proxy}).NewTransport()}
		for _, host := range []string{"10.0.0.1", "167772161", "0xA.1", "012.0.0.1.", "[::ffff:a00:1]"} {
			t.Run(route+"/"+host, func(t *testing.T) {
				response, err := client.Get("http://" + host + "/")
				if err == nil {
					response.Body.Close()
				}
				if !isBlocked(err) || len(n.dialed) > 0 {
					t.Errorf("%s returned %v, and dialled %v", host, err, n.dialed)
				}
			})
		}
	}
}

// serveFakeProxy is a proxy that requires a password, and writes the CONNECT target into each tunnel.
func serveFakeProxy(conn net.Conn) {
	defer conn.Close()
	request, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil || request.Method != http.MethodConnect || request.Header.Get("Proxy-Authorization") != "Basic YWRhOmh1bnRlcjI=" {
		fmt.Fprint(conn, "HTTP/1.1 407 Who are you\r\n\r\n")
		return
	}
	fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
	fmt.Fprint(conn, request.RequestURI)
}

func TestUpstreamProxyGetsTheCheckedAddressUnlessItResolvesNames(t *testing.T) {
	const url = "http://ada:hunter2@proxy.test:3128"
	for expected, proxy := range map[string]Proxy{"11.0.0.1:443": {URL: url}, "api.example.test:443": {URL: url, ResolvesNames: true}} {
		t.Run(expected, func(t *testing.T) {
			n := &fakeNetwork{lookupResults: [][]string{{"11.0.0.1"}}, peer: serveFakeProxy}
			conn, err := n.newGuard(t, Options{Proxy: proxy}).DialContext(t.Context(), "tcp", "api.example.test:443")
			if err != nil {
				t.Fatal(err)
			}
			if got, _ := io.ReadAll(conn); string(got) != expected || !slices.Equal(n.dialed, []string{"proxy.test:3128"}) {
				t.Errorf("tunnelled to %s, by %v", got, n.dialed)
			}
		})
	}
}

func TestUpstreamProxyRejectionAndBypass(t *testing.T) {
	n := &fakeNetwork{lookupResults: [][]string{{"11.0.0.1"}, {"10.0.0.1"}, {"11.0.0.2"}}, peer: serveFakeProxy}
	guard := n.newGuard(t, Options{Proxy: Proxy{URL: "http://proxy.test:3128", Bypass: []string{".corp.test"}}})
	if _, err := guard.DialContext(t.Context(), "tcp", "api.example.test:443"); !errors.Is(err, ErrProxy) || !strings.Contains(err.Error(), "407") {
		t.Errorf("no password returned %v", err)
	}
	if _, err := guard.DialContext(t.Context(), "tcp", "api.example.test:443"); !isBlocked(err) {
		t.Errorf("a private address returned %v", err)
	}
	conn, err := guard.DialContext(t.Context(), "tcp", "git.corp.test:443")
	if err != nil || !slices.Equal(n.dialed, []string{"proxy.test:3128", "11.0.0.2:443"}) {
		t.Fatalf("dialled %v: %v", n.dialed, err)
	}
	conn.Close()
}
