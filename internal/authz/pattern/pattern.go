// Package pattern compiles untrusted RE2 regular expressions in bounded time and memory, and estimates the cost
// of a match.
package pattern

import (
	"fmt"
	"regexp"
	"regexp/syntax"
)

// MaxBytes limits the estimated memory for parsing and compiling one pattern.
const MaxBytes = 4 << 20

// ErrTooCostly is the error for a pattern whose cost exceeds MaxBytes.
var ErrTooCostly = fmt.Errorf("compiling it would take over %d MiB; shorten it, or use smaller repeat counts and fewer Unicode classes", MaxBytes>>20)

// maxOnePassBytes limits the tables of package regexp's one-pass matcher, which copies a character class for each
// instruction: \p{L}{1,128} takes 5 MiB with them, and 30 KiB without.
const maxOnePassBytes = 16 << 10

// Pattern is a compiled regular expression.
type Pattern struct {
	// Regexp is embedded so that a Pattern has its matching methods.
	*regexp.Regexp
	source string
	bytes  int
	bounds matchBounds
}

// Compile compiles source. It returns ErrTooCostly before it allocates more than about MaxBytes.
func Compile(source string) (*Pattern, error) {
	tree, size, err := parseAndMeasure(source)
	if err != nil {
		return nil, err
	}
	program, err := syntax.Compile(tree.Simplify())
	if err != nil {
		return nil, err
	}
	expression := source
	if !size.usesOnePass() {
		// The one-pass matcher is built only if the program's first instruction is the anchor.
		expression = "(?:)" + source
	}
	compiled, err := regexp.Compile(expression)
	if err != nil {
		return nil, err
	}
	return &Pattern{compiled, source, size.totalBytes(), computeMatchBounds(program)}, nil
}

// EstimateBytes returns the memory that Compile would take for source. For a syntax error, it returns the cost of
// finding that error along with it.
func EstimateBytes(source string) (int, error) {
	_, size, err := parseAndMeasure(source)
	return size.totalBytes(), err
}

func parseAndMeasure(source string) (*syntax.Regexp, programSize, error) {
	size := programSize{parseBytes: EstimateParseBytes(source)}
	if size.parseBytes > MaxBytes {
		return nil, size, ErrTooCostly
	}
	tree, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		return nil, size, err
	}
	size.instructions, size.runes = measureTree(tree)
	size.groups = tree.MaxCap()
	if size.totalBytes() > MaxBytes {
		return nil, size, ErrTooCostly
	}
	return tree, size, nil
}

// String returns the source that was passed to Compile.
func (p *Pattern) String() string { return p.source }

// Bytes returns the estimated memory of the compiled pattern.
func (p *Pattern) Bytes() int { return p.bytes }

// IsAnchored reports whether the pattern can match only at the start of a text.
func (p *Pattern) IsAnchored() bool { return p.bounds.anchored }

// EstimateMatchCost returns an upper bound on the instructions that run to find the first match in a text of
// textLength bytes. An instruction takes about 10 ns.
func (p *Pattern) EstimateMatchCost(textLength int) int {
	return p.bounds.maxActive * (min(textLength, p.bounds.maxOffset) + 1)
}
