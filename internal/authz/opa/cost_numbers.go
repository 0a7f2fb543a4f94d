package opa

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"net"
	"path"
	"strconv"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

// maxDigits limits a number with its exponent expanded. It is checked wherever a number is parsed or can grow by more
// than one digit, so that all other arithmetic takes constant time.
const maxDigits = 2000

var (
	errTooManyDigits = fmt.Errorf("a number has over %d digits", maxDigits)
	errTimeZoneName  = errors.New("the time zone must be an IANA name, such as Europe/Berlin")
)

// countDigits returns an upper bound on the digits of the number in text, which may have a unit.
func countDigits(text string) float64 {
	digits := float64(len(text))
	if index := strings.IndexAny(text, "eEpP"); index >= 0 {
		exponent := strings.Map(func(r rune) rune {
			if r < '0' || r > '9' {
				return -1
			}
			return r
		}, text[index:])
		value, _ := strconv.ParseFloat("0"+exponent, 64) // An overflow gives infinity.
		digits += value
	}
	return digits
}

func checkDigits(digits float64) cost {
	if digits > maxDigits {
		return cost{err: errTooManyDigits}
	}
	return cost{}
}

func estimateNumberParsing(o operands) cost { return checkDigits(countDigits(o.getText(0))) }

func estimateProduct(o operands) cost {
	var digits float64
	addFactor := func(term *ast.Term) bool {
		if number, _ := term.Value.(ast.Number); number != "1" {
			digits += countDigits(string(number))
		}
		return true
	}
	for _, term := range o.terms {
		if !visitChildren(term, addFactor) {
			addFactor(term)
		}
	}
	return checkDigits(digits)
}

// getNumber returns an operand exactly, or zero if it is not a number.
func (o operands) getNumber(index int) *big.Rat {
	number, _ := o.terms[index].Value.(ast.Number)
	if value, ok := new(big.Rat).SetString(string(number)); ok {
		return value
	}
	return new(big.Rat)
}

func estimateShift(o operands) cost {
	number, _ := o.terms[0].Value.(ast.Number)
	shift, _ := o.getNumber(1).Float64()
	return checkDigits(countDigits(string(number)) + shift/3)
}

func estimateRange(o operands) cost {
	span := new(big.Rat).Sub(o.getNumber(1), o.getNumber(0))
	if len(o.terms) == 3 && o.getNumber(2).Sign() > 0 {
		span.Quo(span, o.getNumber(2))
	}
	count, _ := span.Float64()
	digits := float64(max(o.getNumber(0).Num().BitLen(), o.getNumber(1).Num().BitLen())) / 3
	return cost{bytes: (math.Abs(count) + 1) * (2*valueBytes + digits)}
}

func estimateCIDRExpansion(o operands) cost {
	_, network, err := net.ParseCIDR(o.getText(0))
	if err != nil {
		return cost{}
	}
	prefixBits, bits := network.Mask.Size()
	return cost{bytes: math.Exp2(float64(bits-prefixBits)) * 2 * valueBytes}
}

// estimateTimeZone rejects a name such as Europe//Berlin, because OPA caches each form of a name without bound.
func estimateTimeZone(o operands) cost {
	for _, term := range o.terms {
		if array, ok := term.Value.(*ast.Array); ok && array.Len() > 1 {
			if name, _ := array.Elem(1).Value.(ast.String); name != "" && path.Clean(string(name)) != string(name) {
				return cost{err: errTimeZoneName}
			}
		}
	}
	return estimateLinear(20)(o)
}
