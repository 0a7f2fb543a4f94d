package matcher

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"sallyport.dev/sallyport/internal/authz/traversal"
)

// encodedDotOrPercent matches the escapes with which a tool that decodes its argument could obtain a dot.
var encodedDotOrPercent = regexp.MustCompile(`(?i)%2[e5]`)

// compilePathUnder returns the matcher of an absolute path that, after path.Clean, is in one of directories.
func compilePathUnder(directories []string) (matcher, error) {
	prefixes := make([]string, len(directories))
	for i, directory := range directories {
		if !path.IsAbs(directory) {
			return matcher{}, fmt.Errorf("%q is not an absolute path", directory)
		}
		prefixes[i] = strings.TrimSuffix(path.Clean(directory), "/") + "/"
	}
	return newStringMatcher("be a plain absolute path under "+strings.Join(directories, " or "), func(value string) bool {
		if !path.IsAbs(value) || isAmbiguousPath(value) {
			return false
		}
		cleaned := path.Clean(value) + "/"
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(cleaned, prefix) })
	}), nil
}

// isAmbiguousPath reports whether a tool could resolve filePath differently from path.Clean. A literal ".." is
// not ambiguous, because path.Clean resolves it.
func isAmbiguousPath(filePath string) bool {
	for segment := range strings.SplitSeq(filePath, "/") {
		if segment != ".." && traversal.HasHazard(segment, traversal.Malformed|traversal.ParentSegment|traversal.Separator) {
			return true
		}
	}
	return encodedDotOrPercent.MatchString(norm.NFKD.String(filePath))
}
