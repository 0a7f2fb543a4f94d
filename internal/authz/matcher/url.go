package matcher

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const hostSyntax = `[a-zA-Z0-9_-]+(?:\.[a-zA-Z0-9_-]+)*`

var (
	hostPattern = regexp.MustCompile(`^(\*\.)?` + hostSyntax + `\.?$`)
	// URL parsers disagree on backslashes, spaces, encoded or non-ASCII hosts, and an "@" anywhere before
	// the path. This grammar accepts only the URLs on which they agree.
	plainURL = regexp.MustCompile(`^([hH][tT][tT][pP][sS]?://)?(` + hostSyntax + `)\.?(?::[0-9]{1,5})?` +
		`(?:[?#][^@/\\\p{Z}\p{C}]*)?(?:/[^\\\p{Z}\p{C}]*)?$`)
)

// compileURLHosts returns the matcher of an HTTP or HTTPS URL whose host matches one of patterns.
func compileURLHosts(patterns []string) (matcher, error) {
	hosts := make([]string, len(patterns))
	for i, pattern := range patterns {
		if !hostPattern.MatchString(pattern) {
			return matcher{}, fmt.Errorf("%q is not a host such as a.example or *.a.example, in ASCII", pattern)
		}
		hosts[i] = strings.ToLower(strings.TrimSuffix(pattern, "."))
	}
	return newStringMatcher("be a plain http or https URL on "+strings.Join(patterns, " or "), func(value string) bool {
		parts := plainURL.FindStringSubmatch(value)
		// In a URL without a scheme, a naive parser would take the host from after a later "://".
		if parts == nil || parts[1] == "" && strings.Contains(value, "://") {
			return false
		}
		host := strings.ToLower(parts[2])
		return slices.ContainsFunc(hosts, func(pattern string) bool { return MatchHost(pattern, host) })
	}), nil
}

// MatchHost reports whether host equals pattern or, if pattern starts with "*.", is a subdomain of it. Both must be lowercase.
func MatchHost(pattern, host string) bool {
	if suffix, wildcard := strings.CutPrefix(pattern, "*"); wildcard {
		return strings.HasSuffix(host, suffix)
	}
	return host == pattern
}
