package decision

import (
	"iter"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// queryParameter is one name and value of a query, decoded.
type queryParameter struct {
	name, value string
	// start and end delimit the parameter in the query.
	start, end int
}

// parseQuery splits query at ampersands and, as some servers do, at semicolons.
func parseQuery(query string) iter.Seq[queryParameter] {
	return func(yield func(queryParameter) bool) {
		for start := 0; start < len(query); {
			end := len(query)
			if length := strings.IndexAny(query[start:], "&;"); length >= 0 {
				end = start + length
			}
			name, value, _ := strings.Cut(query[start:end], "=")
			if !yield(queryParameter{unescapeLeniently(name), unescapeLeniently(value), start, end}) {
				return
			}
			start = end + 1
		}
	}
}

// unescapeLeniently decodes a query component as the most permissive servers do: it keeps an invalid escape as text,
// and accepts IIS's %uXXXX.
func unescapeLeniently(escaped string) string {
	if !strings.ContainsAny(escaped, "%+") {
		return escaped
	}
	var text strings.Builder
	for i := 0; i < len(escaped); i++ {
		if code, ok := parseEscape(escaped[i:], "%", 2); ok {
			text.WriteByte(byte(code))
			i += len("%00") - 1
		} else if code, ok := parseEscape(escaped[i:], "%u", 4); ok {
			text.WriteRune(rune(code))
			i += len("%u0000") - 1
		} else if escaped[i] == '+' {
			text.WriteByte(' ')
		} else {
			text.WriteByte(escaped[i])
		}
	}
	return text.String()
}

func parseEscape(text, prefix string, digitCount int) (code uint64, ok bool) {
	if text, ok = strings.CutPrefix(text, prefix); !ok || len(text) < digitCount {
		return 0, false
	}
	code, err := strconv.ParseUint(text[:digitCount], 16, 16)
	return code, err == nil
}

// normalizeName maps the names of headers and query parameters that some server treats as equal to one string of lowercase
// letters and digits. PHP ends a name at NUL and rewrites punctuation, and Rack, qs and PHP read name[index] as name.
func normalizeName(name string) string {
	name, _, _ = strings.Cut(name, "\x00")
	name, _, _ = strings.Cut(strings.TrimLeft(name, "[] "), "[")
	normalized := make([]byte, 0, 64)
	for _, r := range name {
		switch {
		case 'a' <= r && r <= 'z', '0' <= r && r <= '9':
			normalized = append(normalized, byte(r))
		case 'A' <= r && r <= 'Z':
			normalized = append(normalized, byte(r-'A'+'a'))
		case r >= utf8.RuneSelf && unicode.IsLetter(r):
			normalized = utf8.AppendRune(normalized, unicode.ToLower(unicode.ToUpper(r)))
		}
	}
	return string(normalized)
}
