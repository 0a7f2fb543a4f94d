package strictjson

import (
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// maxDigits limits a number's length and exponent. Validators expand a number to a fraction, which for 1e999999999 would
// exhaust memory.
const maxDigits = 400

func hasBoundedDigits(literal string) bool {
	if i := strings.IndexAny(literal, "eE"); i >= 0 {
		exponent, err := strconv.Atoi(literal[i+1:])
		if err != nil || exponent > maxDigits || exponent < -maxDigits {
			return false
		}
	}
	return len(literal) <= maxDigits
}

// canonicalizeNumber returns the canonical form of literal, and whether the API server would store its value unchanged.
// The API server keeps an int64, and converts any other number to a float64.
func canonicalizeNumber(literal string) (string, bool) {
	if integer, err := strconv.ParseInt(literal, 10, 64); err == nil {
		return strconv.FormatInt(integer, 10), true
	}
	float, err := strconv.ParseFloat(literal, 64)
	// A number outside the range of int64 may already have been rounded, which cannot be detected.
	if err != nil || math.Abs(float) >= 1<<63 {
		return "", false
	}
	canonical := "0"
	if float != 0 {
		canonical = jsontext.Float(float).String()
	}
	if canonical == literal {
		return canonical, true
	}
	given, _ := new(big.Rat).SetString(literal)
	stored, _ := new(big.Rat).SetString(canonical)
	return canonical, given.Cmp(stored) == 0
}
