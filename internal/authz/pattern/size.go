package pattern

import (
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	baseBytes           = 1 << 10
	bytesPerSourceByte  = 128
	bytesPerInstruction = 128
	// bytesPerUnicodeClass covers the largest table that \p names.
	bytesPerUnicodeClass = 8 << 10
	// bytesPerFoldedRune accounts for CPU time: the parser visits each rune of a case-insensitive range.
	bytesPerFoldedRune = 16
	// bytesPerOnePassRune covers a rune of a one-pass table and its share of the jump table.
	bytesPerOnePassRune = 16
	// bytesPerGroupState covers the two offsets that each thread of a match keeps for a capture group.
	bytesPerGroupState = 16
)

var caseInsensitiveFlag = regexp.MustCompile(`\(\?[imsU-]*i`)

// EstimateParseBytes returns the cost of parsing source, without parsing it.
func EstimateParseBytes(source string) int {
	bytes := baseBytes + bytesPerSourceByte*len(source) +
		bytesPerUnicodeClass*(strings.Count(source, `\p`)+strings.Count(source, `\P`))
	if bytes <= MaxBytes && caseInsensitiveFlag.MatchString(source) {
		for _, rest, found := strings.Cut(source, "-"); found; _, rest, found = strings.Cut(rest, "-") {
			bytes += bytesPerFoldedRune * parseRangeEnd(rest)
		}
	}
	return bytes
}

// parseRangeEnd returns the code point that text starts with, up to the last one that has case.
func parseRangeEnd(text string) int {
	last, _ := utf8.DecodeRuneInString(text)
	if escape, found := strings.CutPrefix(text, `\x{`); found {
		digits, _, _ := strings.Cut(escape, "}")
		code, _ := strconv.ParseUint(digits, 16, 31) // The parser rejects an invalid escape.
		last = rune(code)
	}
	return min(int(last), int(unicode.CaseRanges[len(unicode.CaseRanges)-1].Hi))
}

type programSize struct {
	parseBytes, instructions, runes, groups int
}

func (s programSize) onePassBytes() int { return s.instructions * (64 + bytesPerOnePassRune*s.runes) }

func (s programSize) usesOnePass() bool { return s.onePassBytes() <= maxOnePassBytes }

func (s programSize) totalBytes() int {
	bytes := s.parseBytes + s.instructions*(bytesPerInstruction+bytesPerGroupState*s.groups)
	if s.usesOnePass() {
		bytes += s.onePassBytes()
	}
	return bytes
}

// measureTree returns upper bounds on the instructions of tree once its repeats are expanded, and on the
// range endpoints in its literals and classes.
func measureTree(tree *syntax.Regexp) (instructions, runes int) {
	runes = len(tree.Rune)
	for _, child := range tree.Sub {
		childInstructions, childRunes := measureTree(child)
		instructions, runes = instructions+childInstructions, runes+childRunes
	}
	switch tree.Op {
	case syntax.OpLiteral:
		return len(tree.Rune), 2 * runes
	case syntax.OpRepeat:
		return (instructions+1)*max(tree.Min, tree.Max, 1) + 1, runes
	case syntax.OpCapture, syntax.OpStar, syntax.OpAlternate:
		return instructions + len(tree.Sub) + 1, runes
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return 1, 4
	}
	return instructions + 1, runes
}
