package matcher

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	domainPattern = regexp.MustCompile(`^` + hostSyntax + `$`)
	// Display names, quotes, comments, encoded words and the routing characters "%" and "!" can each
	// make a mailer deliver to another domain. A leading "-" would be a flag to sendmail.
	bareAddress = regexp.MustCompile(`^[a-zA-Z0-9_][a-zA-Z0-9_.+'-]*@(` + hostSyntax + `)$`)
)

// compileEmailDomains returns the matcher of an address, without a display name, in one of the domains names.
func compileEmailDomains(names []string) (matcher, error) {
	domains := make([]string, len(names))
	for i, name := range names {
		if !domainPattern.MatchString(name) {
			return matcher{}, fmt.Errorf("%q is not a domain such as example.com, in ASCII", name)
		}
		domains[i] = strings.ToLower(name)
	}
	return newStringMatcher("be one bare address at "+strings.Join(names, " or "), func(value string) bool {
		parts := bareAddress.FindStringSubmatch(value)
		return parts != nil && slices.Contains(domains, strings.ToLower(parts[1]))
	}), nil
}
