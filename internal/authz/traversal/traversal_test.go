package traversal

import "testing"

func TestFindHazards(t *testing.T) {
	const parent = DotSegment | ParentSegment
	for _, test := range []struct {
		name, segment string
		expected      Hazard
	}{
		{"plain name", "a..b", 0},
		{"accented name", "caf\u00e9", 0},
		{"stray percent sign", "100%", 0},
		{"current directory", ".", DotSegment},
		{"three dots", "...", DotSegment},
		{"parent", "..", parent},
		{"padded parent", " .. ", parent},
		{"parent with a parameter", "..;x", parent},
		{"parent encoded twice", "%252e%252e", parent},
		{"fullwidth parent", "\uff0e\uff0e", parent},
		{"encoded slash", "a%2Fb", Separator},
		{"parent before a backslash", `..\a`, parent | Separator},
		{"only a parameter", "%20;x", Empty},
		{"combining mark after an encoded slash", "..%2F\u0307", parent | Separator},
		{"encoded NUL", "a%00", Malformed},
		{"invalid UTF-8", "\xc0\xae", Malformed},
		{"too many encodings", "%2525252541", Malformed},
	} {
		t.Run(test.name, func(t *testing.T) {
			if actual := findHazards(test.segment); actual != test.expected {
				t.Errorf("findHazards(%q) = %05b, expected %05b", test.segment, actual, test.expected)
			}
		})
	}
}
