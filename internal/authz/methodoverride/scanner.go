// Package methodoverride detects the field _method in the body of a POST. Rack and Symfony execute a form with that
// field as the method that it names, and Laravel also a JSON object, which would bypass an egress rule's methods.
//
// The scanners are state machines of constant size, so a body is never buffered. Each reports the field before the
// first byte of its value, so no prefix of the body that has been accepted contains an override.
package methodoverride

import (
	"errors"
	"slices"
	"strings"

	"sallyport.dev/sallyport/internal/authz/httpheader"
)

// ErrOverride reports a body with the field _method.
var ErrOverride = errors.New(`the body's field "_method" overrides the method; omit it, and send the request with that method instead`)

// Scanner checks one body as it streams.
type Scanner struct {
	// formats has one entry for each format in which a server might parse the body.
	formats []formatScanner
}

type formatScanner interface {
	scanChunk(chunk []byte) error
}

// NewScanner returns a Scanner for the body of a POST with header, or nil if no framework would parse that body. It
// returns an error if servers could disagree on the body's multipart boundary.
func NewScanner(header map[string][]string) (*Scanner, error) {
	var contentTypes []string
	for name, values := range header {
		if len(name) == len("Content-Type") && httpheader.Normalize(name) == "Content-Type" {
			contentTypes = append(contentTypes, values...)
		}
	}
	// Laravel searches the whole value, parameters included, so these are substring matches.
	contentType := strings.Join(contentTypes, ", ")
	lowercase := strings.ToLower(contentType)
	var formats []formatScanner
	if strings.Contains(lowercase, "x-www-form-urlencoded") || mayLackMediaType(header) {
		formats = append(formats, &formScanner{})
	}
	if strings.Contains(lowercase, "/json") || strings.Contains(lowercase, "+json") {
		formats = append(formats, &jsonScanner{})
	}
	if strings.Contains(lowercase, "multipart/") {
		multipart, err := newMultipartScanners(contentType)
		if err != nil {
			return nil, err
		}
		formats = append(formats, multipart...)
	}
	if formats == nil {
		return nil, nil
	}
	return &Scanner{formats}, nil
}

// mayLackMediaType reports whether the server could see no media type in header, in which case Rack parses a form.
// A proxy removes each header that Connection names.
func mayLackMediaType(header map[string][]string) bool {
	isBlank := func(value string) bool { return value == "" || strings.ContainsAny(value[:1], ";,") }
	namesContentType := func(value string) bool { return strings.Contains(strings.ToLower(value), "content-type") }
	values := header["Content-Type"]
	return len(values) == 0 || slices.ContainsFunc(values, isBlank) || slices.ContainsFunc(header["Connection"], namesContentType)
}

// ScanChunk checks the next bytes of the body. After an error, no byte of chunk may be forwarded.
func (s *Scanner) ScanChunk(chunk []byte) error {
	for _, format := range s.formats {
		if err := format.scanChunk(chunk); err != nil {
			return err
		}
	}
	return nil
}

// nameMatcher matches a decoded field name, one byte at a time, against the names that a server reads as _method.
// PHP strips leading spaces, converts "." and "[" to "_", and ends a name at NUL. Rack strips enclosing brackets.
type nameMatcher struct {
	hasPrefix bool
	// matchedLength is the number of bytes of "method" that follow the prefix.
	matchedLength int
	// hasFailed and hasEnded are true once later bytes cannot change the result.
	hasFailed, hasEnded bool
}

func (m *nameMatcher) addByte(b byte) {
	const letters = "method"
	switch {
	case m.hasFailed || m.hasEnded:
	case m.matchedLength == len(letters):
		m.hasEnded = b == 0 || b == '[' || b == ']'
		m.hasFailed = !m.hasEnded
	case m.matchedLength == 0 && (b == '_' || b == '.' || b == '['):
		m.hasPrefix = true
	case m.matchedLength == 0 && (b <= ' ' || b == ']'):
	case m.hasPrefix && b|0x20 == letters[m.matchedLength]:
		m.matchedLength++
	default:
		m.hasFailed = true
	}
}

func (m *nameMatcher) isMatch() bool { return !m.hasFailed && m.matchedLength == len("method") }

// hexEscape decodes the digits of a %XX or \uXXXX escape.
type hexEscape struct {
	remainingDigits, value int
}

// addDigit adds b to the escape, and passes the decoded character to name after the last digit. An invalid escape, or
// one that is not ASCII, cannot be part of the name.
func (e *hexEscape) addDigit(b byte, name *nameMatcher) {
	digit := strings.IndexByte("0123456789abcdef", b|0x20)
	if digit < 0 {
		e.remainingDigits, e.value = 0, 0xff
	} else {
		e.remainingDigits, e.value = e.remainingDigits-1, e.value<<4|digit
	}
	if e.remainingDigits == 0 {
		name.addByte(byte(min(e.value, 0xff)))
	}
}
