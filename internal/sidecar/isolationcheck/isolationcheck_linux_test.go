package isolationcheck

import (
	"net"
	"net/netip"
	"slices"
	"testing"
)

// listenOnLoopback returns a TCP address that accepts connections until closeListener is called.
func listenOnLoopback(t *testing.T) (address netip.AddrPort, closeListener func() error) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().(*net.TCPAddr).AddrPort(), listener.Close
}

func TestResetIsAnOpenRouteOnlyFromTheNode(t *testing.T) {
	address, closeListener := listenOnLoopback(t)
	checkBoth := func() (canary, node error) {
		return CheckTCP(t.Context(), "the canary", address.String()), checkPorts(t.Context(), address.Addr(), []uint16{address.Port()})
	}
	if canary, node := checkBoth(); !IsOpenRoute(canary) || !IsOpenRoute(node) {
		t.Errorf("an open port gave %v and %v", canary, node)
	}
	if err := closeListener(); err != nil {
		t.Fatal(err)
	}
	if canary, node := checkBoth(); canary != nil || !IsOpenRoute(node) {
		t.Errorf("a closed port gave %v and %v", canary, node)
	}
}

func TestCanaryWithoutAnIPAddressIsInconclusive(t *testing.T) {
	for _, address := range []string{"", ":443", "localhost:443"} {
		t.Run("address="+address, func(t *testing.T) {
			if err := CheckTCP(t.Context(), "the canary", address); err == nil || IsOpenRoute(err) {
				t.Errorf("got %v, expected an inconclusive result", err)
			}
		})
	}
}

const arpTable = `IP address       HW type     Flags       HW address            Mask     Device
10.244.0.1       0x1         0x2         ee:ee:ee:ee:ee:ee     *        eth0
192.0.2.1        0x1         0x2         02:00:00:00:00:01     *        net1
`

func TestLinkLocalNeighborsAreDerivedForOneDevice(t *testing.T) {
	expected := []netip.Addr{netip.MustParseAddr("fe80::ecee:eeff:feee:eeee%eth0")}
	if got := deriveLinkLocalNeighbors(arpTable, "eth0"); !slices.Equal(got, expected) {
		t.Errorf("got %v, expected %v", got, expected)
	}
}

func FuzzDerivedNeighborsAreLinkLocal(f *testing.F) {
	f.Add(arpTable)
	f.Fuzz(func(t *testing.T, table string) {
		for _, neighbor := range deriveLinkLocalNeighbors(table, "eth0") {
			if !neighbor.IsLinkLocalUnicast() {
				t.Errorf("got %s", neighbor)
			}
		}
	})
}
