package netguard

import (
	"fmt"
	"net/netip"
	"strings"
)

// blockedRange is an address range that may not be dialled. description is a noun phrase such as "a private address".
type blockedRange struct {
	prefix      netip.Prefix
	description string
}

func parseBlockedRanges(description string, prefixes ...string) []blockedRange {
	ranges := make([]blockedRange, len(prefixes))
	for i, prefix := range prefixes {
		ranges[i] = blockedRange{netip.MustParsePrefix(prefix), description}
	}
	return ranges
}

// specialRanges are the ranges outside the public internet. Cloud metadata services are listed separately, so that
// allowing an enclosing range does not allow them.
var specialRanges = [][]blockedRange{
	parseBlockedRanges("a private address", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"),
	parseBlockedRanges("a loopback address", "127.0.0.0/8", "::1/128"),
	parseBlockedRanges("a link-local address", "169.254.0.0/16", "fe80::/10"),
	parseBlockedRanges("a cloud's metadata service", "169.254.169.254/32", "169.254.170.0/24", "100.100.100.200/32",
		"168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::/32", "fd20:ce::254/128"),
	parseBlockedRanges("a special-purpose address", "0.0.0.0/8", "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15",
		"198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/4", "240.0.0.0/4",
		// All of IPv6 but 2000::/3, and within that Teredo, 6to4 and documentation.
		"::/3", "4000::/2", "8000::/1", "2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20"),
}

// nat64 is the prefix through which an IPv6-only cluster reaches IPv4. The last four bytes are the destination.
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// BlockedAddressError reports that Host is, or resolves to, an address that may not be dialled.
type BlockedAddressError struct {
	Host    string
	Address netip.Addr
	// Description is that of the blocked range, such as "a private address".
	Description string
}

// Error omits the resolved address, because the agent sees the message.
func (e *BlockedAddressError) Error() string {
	return fmt.Sprintf("%s resolves to %s; to allow it, add its range to the chart's egress.allowedRanges", e.Host, e.Description)
}

// CheckAddress returns a *BlockedAddressError unless address, which belongs to host, may be dialled. The longest
// matching prefix decides, so allowing 10.0.0.0/8 does not allow a cluster range inside it.
func (g *Guard) CheckAddress(host string, address netip.Addr) error {
	address = address.WithZone("").Unmap()
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	var narrowest blockedRange
	for _, r := range g.blockedRanges {
		if r.prefix.Contains(address) && r.prefix.Bits() > narrowest.prefix.Bits() {
			narrowest = r
		}
	}
	if !narrowest.prefix.IsValid() {
		return nil
	}
	for _, allowed := range g.options.AllowedRanges {
		if allowed.Contains(address) && allowed.Bits() >= narrowest.prefix.Bits() {
			return nil
		}
	}
	return &BlockedAddressError{Host: host, Address: address, Description: narrowest.description}
}

// ParseRanges parses CIDR ranges such as 10.1.0.0/16, and single addresses. It skips empty strings.
func ParseRanges(texts ...string) ([]netip.Prefix, error) {
	var ranges []netip.Prefix
	for _, text := range texts {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		prefix, err := netip.ParsePrefix(text)
		if address, addressErr := netip.ParseAddr(text); addressErr == nil {
			prefix, err = address.Unmap().Prefix(address.Unmap().BitLen())
		}
		if err != nil || prefix.Addr().Is4In6() {
			return nil, fmt.Errorf("%q is not an address or a range such as 10.1.0.0/16", text)
		}
		ranges = append(ranges, prefix.Masked())
	}
	return ranges, nil
}
