package protocol

import (
	"regexp"
	"strconv"
)

var traceparent = regexp.MustCompile(`^[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})`)

// ParseTraceparent parses a W3C traceparent header. spanID is empty unless the trace is sampled, and both results are
// empty if text is invalid.
func ParseTraceparent(text string) (traceID, spanID string) {
	parts := traceparent.FindStringSubmatch(text)
	if parts == nil {
		return "", ""
	}
	if flags, _ := strconv.ParseUint(parts[3], 16, 8); flags&1 == 0 {
		return parts[1], ""
	}
	return parts[1], parts[2]
}
