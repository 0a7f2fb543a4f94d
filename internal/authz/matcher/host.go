package matcher

import (
	"errors"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	maxHostLength = 253
	// maxRawHostLength allows for a name in UTF-8, and bounds the cost of its IDNA mapping.
	maxRawHostLength = 4 * maxHostLength
)

var errNotAHost = errors.New("is not a DNS name or an IP address")

// hostProfile maps names as browsers do. It accepts the underscores and hyphens that occur in real host names.
var hostProfile = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// CanonicalizeHost returns the canonical form of host, which has no port: a lowercase ASCII name without a trailing dot,
// or an IP address as netip formats it. Every notation of an IPv4 address yields the dotted decimal form.
func CanonicalizeHost(host string) (string, error) {
	if len(host) > maxRawHostLength || !utf8.ValidString(host) {
		return "", errNotAHost
	}
	if strings.Contains(host, ":") {
		if inner, ok := strings.CutPrefix(host, "["); ok && strings.HasSuffix(inner, "]") {
			host = inner[:len(inner)-1]
		}
		address, err := netip.ParseAddr(host)
		if err != nil || address.Zone() != "" {
			return "", errNotAHost
		}
		return address.Unmap().String(), nil
	}
	name, err := hostProfile.ToASCII(host)
	if name = strings.TrimSuffix(name, "."); err != nil || !isDNSName(name) {
		return "", errNotAHost
	}
	last := name[strings.LastIndexByte(name, '.')+1:]
	if hex, ok := strings.CutPrefix(last, "0x"); ok && strings.Trim(hex, "0123456789abcdef") == "" || strings.Trim(last, "0123456789") == "" {
		return parseNumericIPv4(strings.Split(name, "."))
	}
	return name, nil
}

func isDNSName(name string) bool {
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > 63 || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	return len(name) <= maxHostLength
}

// parseNumericIPv4 parses parts as inet_aton does: up to four decimal, octal or hexadecimal numbers, of which the last
// fills the remaining bytes.
func parseNumericIPv4(parts []string) (string, error) {
	var address [4]byte
	if len(parts) > len(address) {
		return "", errNotAHost
	}
	for i, part := range parts {
		base, size := 10, 1
		if digits, ok := strings.CutPrefix(part, "0x"); ok {
			base, part = 16, digits
		} else if part[0] == '0' {
			base = 8
		}
		if i == len(parts)-1 {
			size = len(address) - i
		}
		number, err := strconv.ParseUint(part, base, 8*size)
		if err != nil {
			return "", errNotAHost
		}
		for at := i + size - 1; at >= i; at, number = at-1, number>>8 {
			address[at] = byte(number)
		}
	}
	return netip.AddrFrom4(address).String(), nil
}
