package matcher

import (
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/unicode/norm"
)

// canonicalHosts maps each host to its canonical form, which is empty if the host is invalid.
var canonicalHosts = map[string]string{
	"API.Example.COM.": "api.example.com", "bücher.example": "xn--bcher-kva.example", "ａ。example": "a.example",
	"r3---sn_a.example": "r3---sn_a.example", "1.example": "1.example", "a.0xample": "a.0xample",
	"3325256705": "198.51.100.1", "0xC6.51.0144.1.": "198.51.100.1", "198.3367937": "198.51.100.1", "１９８.51.100.1": "198.51.100.1",
	"[::ffff:198.51.100.1]": "198.51.100.1", "2001:DB8:0::1": "2001:db8::1",
	"": "", ".": "", "a..example": "", "a.example..": "", "a.example:443": "", "user@a.example": "", "a.example/": "", "a b": "",
	"*.example": "", "a%2eexample": "", "a／b.example": "", "fe80::1%eth0": "", "[a.example]": "",
	"1.2.3.4.5": "", "256.1.1.1": "", "4294967296": "", "1.2.3.08": "", "a.1": "", "1_0.1": "", "0x": "", "0\xc40": "",
	strings.Repeat("a", 64) + ".example": "",
}

func TestHostHasOneCanonicalForm(t *testing.T) {
	for rawHost, expected := range canonicalHosts {
		t.Run("host="+rawHost, func(t *testing.T) {
			if got, err := CanonicalizeHost(rawHost); got != expected || (err != nil) != (expected == "") {
				t.Errorf("%q is %q, %v; expected %q", rawHost, got, err, expected)
			}
		})
	}
}

// FuzzCanonicalHost checks that canonicalization is idempotent, and yields an address or a name that no resolver parses as one.
func FuzzCanonicalHost(f *testing.F) {
	for rawHost := range canonicalHosts {
		f.Add(rawHost)
	}
	name, number := regexp.MustCompile(`^[-_a-z0-9]+(\.[-_a-z0-9]+)*$`), regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
	f.Fuzz(func(t *testing.T, rawHost string) {
		host, err := CanonicalizeHost(rawHost)
		if err != nil {
			return
		}
		if again, err := CanonicalizeHost(strings.ToUpper(host)); again != host {
			t.Fatalf("%q is %q, which is %q, %v", rawHost, host, again, err)
		}
		if _, err := netip.ParseAddr(host); err != nil && (!name.MatchString(host) || number.MatchString(host)) {
			t.Fatalf("%q is %q", rawHost, host)
		}
	})
}

// FuzzParseURLPath checks that a path below a prefix stays there for servers that read it in other ways.
func FuzzParseURLPath(f *testing.F) {
	for _, seed := range []string{"a/b", "@scope%2fname", "../x", "%2e%2e/x", "..%2fx", "%252e%252e/x", "..;/x", `..\x`, "．．/x", "/./", "100%25", "a...b", "..%252F%CC%87"} {
		f.Add(seed)
	}
	parameters := regexp.MustCompile(`;[^/]*`)
	interpretations := []func(string) string{
		func(p string) string {
			if decoded, err := url.PathUnescape(p); err == nil {
				return decoded
			}
			return p
		},
		func(p string) string { return strings.ReplaceAll(p, `\`, "/") },
		func(p string) string { return parameters.ReplaceAllString(p, "") },
		norm.NFKC.String,
	}
	f.Fuzz(func(t *testing.T, rest string) {
		sent := "/public/" + rest
		parsed, err := ParseURLPath(sent)
		if err != nil {
			return
		}
		if !parsed.HasPrefix(URLPath{"public"}) || !strings.HasPrefix(parsed.NormalizedString(), "/public/") {
			t.Fatalf("%q was read as %q", sent, parsed)
		}
		var read func(p string, depth int)
		read = func(p string, depth int) {
			if !strings.HasPrefix(path.Clean(p)+"/", "/public/") {
				t.Fatalf("%q passed, and can be read as %q", sent, p)
			}
			for _, interpret := range interpretations {
				if next := interpret(p); next != p && depth > 0 {
					read(next, depth-1)
				}
			}
		}
		read(sent, 4)
	})
}
