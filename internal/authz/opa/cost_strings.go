package opa

import (
	"math"
	"strings"
	"unicode/utf8"

	"github.com/open-policy-agent/opa/v1/ast"

	"sallyport.dev/sallyport/internal/authz/pattern"
)

const (
	// bufferGrowth is the memory of a buffer that grows by doubling, relative to its final length.
	bufferGrowth = 3
	// maxFormatWidth is the largest width or precision that package fmt accepts.
	maxFormatWidth = 1e7
)

func estimateConcat(o operands) cost {
	return cost{bytes: 2 * (o.getLength(0)*o.countElements(1) + o.measureOperand(1).textBytes)}
}

func estimateSplit(o operands) cost {
	return cost{bytes: valueBytes * float64(strings.Count(o.getText(0), o.getText(1))+1)}
}

func estimateReplace(o operands) cost {
	matches := float64(strings.Count(o.getText(0), o.getText(1)))
	return cost{
		bytes:       bufferGrowth*(o.getLength(0)+matches*o.getLength(2)) + 8*o.getLength(1),
		nanoseconds: o.getLength(1) * (o.getLength(0) + o.getLength(1)),
	}
}

func estimateReplaceN(o operands) cost {
	const trieNodeBytes = 4 << 10
	patternBytes := o.measureOperand(0).textBytes
	estimate := cost{bytes: bufferGrowth*o.getLength(1) + 8*patternBytes, nanoseconds: patternBytes * (o.getLength(1) + patternBytes)}
	if replacements, ok := o.terms[0].Value.(ast.Object); ok && estimate.nanoseconds <= maxCallNanoseconds {
		replacements.Foreach(func(key, value *ast.Term) {
			search, _ := key.Value.(ast.String)
			matches := float64(strings.Count(o.getText(1), string(search)))
			estimate.bytes += trieNodeBytes + bufferGrowth*matches*measureShallow(value).textBytes
		})
	}
	return estimate
}

func estimateIndexOf(o operands) cost {
	return cost{bytes: utf8.UTFMax * (o.getLength(0) + o.getLength(1)), nanoseconds: o.getLength(0) * o.getLength(1)}
}

func estimateIndexOfN(o operands) cost {
	estimate := estimateIndexOf(o)
	overlappingMatches := float64(strings.Count(o.getText(0), o.getText(1))) * o.getLength(1)
	estimate.bytes += 2 * valueBytes * min(overlappingMatches, o.getLength(0))
	return estimate
}

func estimateTrim(o operands) cost { return cost{nanoseconds: o.getLength(0) * o.getLength(1)} }

func estimateSprintf(o operands) cost {
	return cost{bytes: estimateFormattedBytes(o.getText(0), o.measureOperand(1).bytes())}
}

// estimateFormattedBytes returns the memory that fmt.Sprintf takes for format and arguments of argumentBytes in total.
func estimateFormattedBytes(format string, argumentBytes float64) float64 {
	const escapeGrowth = 5 // As in "% #x".
	bytes := float64(len(format)) + escapeGrowth*argumentBytes
	for _, rest, found := strings.Cut(format, "%"); found; _, rest, found = strings.Cut(rest, "%") {
		bytes += valueBytes
		var width float64
		for _, modifier := range rest[:len(rest)-len(strings.TrimLeft(rest, "0123456789+-# .*[]"))] {
			switch {
			case modifier >= '0' && modifier <= '9':
				width = min(10*width+float64(modifier-'0'), maxFormatWidth)
				continue
			case modifier == '*':
				width += maxFormatWidth / 10
			case modifier == '[': // An index can repeat any argument.
				bytes += escapeGrowth * argumentBytes
			}
			bytes, width = bytes+width, 0
		}
		bytes += width
	}
	return bufferGrowth * bytes
}

func estimateRegexParsing(o operands) cost {
	return cost{bytes: float64(pattern.EstimateParseBytes(o.getText(0)))}
}

// estimateGlobIntersection allows for a map of each rune in a range, and for backtracking at each repetition.
func estimateGlobIntersection(o operands) cost {
	const bytesPerRune = 32
	both := o.getText(0) + " " + o.getText(1)
	length := float64(len(both))
	estimate := cost{bytes: containerBytes * length, nanoseconds: 20 * length * length}
	for _, rest, found := strings.Cut(both, "-"); found; _, rest, found = strings.Cut(rest, "-") {
		last, _ := utf8.DecodeRuneInString(strings.TrimPrefix(rest, `\`))
		estimate.bytes += bytesPerRune * float64(last)
	}
	repetitions := float64(strings.Count(both, "*") + strings.Count(both, "+"))
	estimate.nanoseconds += 10 * countCombinations(length, repetitions)
	return estimate
}

// countCombinations returns the number of ways to put count wildcards in order at length positions.
func countCombinations(length, count float64) float64 {
	combinations := 1.0
	for index := 1.0; index <= count && !math.IsInf(combinations, 1); index++ {
		combinations *= (length + index) / index
	}
	return combinations
}
