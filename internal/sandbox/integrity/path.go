package integrity

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// segment is a field name or, if isKey is true, the key of a list item or map entry.
type segment struct {
	name  string
	isKey bool
}

// path locates a value in a pod, as in spec.containers[agent].env[HOME].
type path []segment

func (p path) appendSegment(child segment) path { return append(slices.Clip(p), child) }

// lastField returns the name of the last segment, or "" if that segment is a key.
func (p path) lastField() string {
	if len(p) == 0 || p[len(p)-1].isKey {
		return ""
	}
	return p[len(p)-1].name
}

func (p path) String() string {
	var text strings.Builder
	for _, part := range p {
		if part.isKey {
			text.WriteString("[" + part.name + "]")
		} else {
			text.WriteString("." + part.name)
		}
	}
	return strings.TrimPrefix(text.String(), ".")
}

// pattern has one expression for each segment of a path.
type pattern []*regexp.Regexp

var (
	patternSyntax  = regexp.MustCompile(`^(metadata|spec)(\.[\w*]+(\[[^\[\]\s]+\])?)+$`)
	patternSegment = regexp.MustCompile(`\[([^\]]+)\]|([\w*]+)`)
)

const maxPatternLength = 512

// parsePattern parses a path in which * matches any text within one segment.
func parsePattern(text string) (pattern, error) {
	if len(text) > maxPatternLength || !patternSyntax.MatchString(text) {
		return nil, fmt.Errorf("expected a path of at most %d bytes, such as spec.containers[*].env[OTEL_*] or metadata.annotations[example.com/team]", maxPatternLength)
	}
	var parsed pattern
	for _, match := range patternSegment.FindAllStringSubmatch(text, -1) {
		expression, err := regexp.Compile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(match[1]+match[2]), `\*`, ".*") + "$")
		if err != nil {
			return nil, err
		}
		parsed = append(parsed, expression)
	}
	return parsed, nil
}

// matchesPath reports whether the pattern matches fieldPath or one of its ancestors.
func (p pattern) matchesPath(fieldPath path) bool {
	return len(p) <= len(fieldPath) && slices.EqualFunc(p, fieldPath[:len(p)], func(expression *regexp.Regexp, part segment) bool {
		return expression.MatchString(part.name)
	})
}

// patterns is a set of patterns.
type patterns []pattern

func mustParsePatterns(texts ...string) (parsed patterns) {
	for _, text := range texts {
		next, err := parsePattern(text)
		if err != nil {
			panic(fmt.Sprintf("failed to parse the built-in pattern %q: %v", text, err))
		}
		parsed = append(parsed, next)
	}
	return parsed
}

func (p patterns) matchesPath(fieldPath path) bool {
	return slices.ContainsFunc(p, func(candidate pattern) bool { return candidate.matchesPath(fieldPath) })
}
