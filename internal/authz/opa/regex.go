package opa

import (
	"errors"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
	"github.com/open-policy-agent/opa/v1/topdown/cache"

	"sallyport.dev/sallyport/internal/authz/pattern"
	"sallyport.dev/sallyport/internal/authz/sizedcache"
)

const (
	patternCacheBytes = 16 << 20
	// maxDirectMatchCost limits a match that the timeout cannot interrupt, in the unit of Pattern.EstimateMatchCost.
	maxDirectMatchCost = 5e6
)

// compiledPatterns replaces OPA's cache, which holds 100 patterns of any size.
var compiledPatterns = sizedcache.New[string, *pattern.Pattern](patternCacheBytes)

var errTemplateDelimiters = errors.New("the delimiters must be single bytes, and balanced")

func (c *builtinCall) compilePattern(source string) (*pattern.Pattern, error) {
	if compiled, found := compiledPatterns.Get(source); found {
		return compiled, nil
	}
	compiled, err := pattern.Compile(source)
	if errors.Is(err, pattern.ErrTooCostly) {
		return nil, c.rejectCall(errors.New("the pattern is too costly: " + err.Error()))
	}
	if err != nil {
		return nil, c.wrapError(err)
	}
	compiledPatterns.Add(strings.Clone(source), compiled, compiled.Bytes())
	return compiled, nil
}

func (c *builtinCall) wrapError(err error) error {
	return &topdown.Error{Code: topdown.BuiltinErr, Message: err.Error(), Location: c.bctx.Location}
}

func (o operands) areStrings(indexes ...int) bool {
	for _, index := range indexes {
		if _, isString := o.terms[index].Value.(ast.String); !isString {
			return false
		}
	}
	return true
}

// cancellableReader ends its text early once the evaluation is cancelled.
type cancellableReader struct {
	meter *meter
	text  string
}

func (r *cancellableReader) ReadRune() (character rune, size int, err error) {
	if r.text == "" || r.meter.Cancelled() {
		return 0, 0, io.EOF
	}
	character, size = utf8.DecodeRuneInString(r.text)
	r.text = r.text[size:]
	return character, size, nil
}

// matchPattern passes to the call's iterator whether text matches source.
func (c *builtinCall) matchPattern(source, text string) error {
	compiled, err := c.compilePattern(source)
	if err != nil {
		return err
	}
	if compiled.EstimateMatchCost(len(text)) <= maxDirectMatchCost {
		return c.iterate(ast.InternedTerm(compiled.MatchString(text)))
	}
	matched := compiled.MatchReader(&cancellableReader{c.meter, text})
	if c.meter.Cancelled() {
		return errTimeout
	}
	return c.iterate(ast.InternedTerm(matched))
}

func evaluateRegexMatch(call builtinCall) error {
	if !call.areStrings(0, 1) {
		return call.runOriginal(cost{}) // It reports the type error.
	}
	return call.matchPattern(call.getText(0), call.getText(1))
}

// evaluateTemplateMatch matches a literal text that holds regular expressions between delimiters.
func evaluateTemplateMatch(call builtinCall) error {
	if !call.areStrings(0, 1, 2, 3) {
		return call.runOriginal(cost{}) // It reports the type error.
	}
	template, opening, closing := call.getText(0), call.getText(2), call.getText(3)
	if len(opening) != 1 || len(closing) != 1 {
		return call.wrapError(errTemplateDelimiters)
	}
	source := []byte{'^'}
	var depth, start int
	for index := 0; index < len(template) && depth >= 0; index++ {
		switch template[index] {
		case opening[0]:
			if depth++; depth == 1 {
				source, start = append(source, regexp.QuoteMeta(template[start:index])...), index+1
			}
		case closing[0]:
			if depth--; depth == 0 {
				// Each expression must be valid alone, so that it cannot close the group around it.
				if _, err := call.compilePattern("^" + template[start:index] + "$"); err != nil {
					return err
				}
				source, start = append(source, "("+template[start:index]+")"...), index+1
			}
		}
		if call.meter.Cancelled() {
			return errTimeout
		}
	}
	if depth != 0 {
		return call.wrapError(errTemplateDelimiters)
	}
	return call.matchPattern(string(source)+regexp.QuoteMeta(template[start:])+"$", call.getText(1))
}

// singleValueCache passes a compiled pattern to OPA's implementation of a builtin.
type singleValueCache struct {
	cache.InterQueryValueCache
	value any
}

func (c singleValueCache) Get(ast.Value) (any, bool) { return c.value, true }

// newRegexScanBuiltin returns a builtin that finds all matches of one operand in another. If replaces, the third
// operand is the replacement.
func newRegexScanBuiltin(patternIndex, textIndex int, replaces bool) meteredBuiltin {
	return func(call builtinCall) error {
		compiled, err := call.compilePattern(call.getText(patternIndex))
		if err != nil {
			return err
		}
		call.bctx.InterQueryBuiltinValueCache = singleValueCache{value: compiled.Regexp}
		text := call.getText(textIndex)
		// Each search can read to the end of text, so the scan is quadratic in the worst case.
		matches := len(text) + 1
		if compiled.EstimateMatchCost(len(text))*matches > maxDirectMatchCost {
			if matches = countMatches(call.meter, compiled, text); call.meter.Cancelled() {
				return errTimeout
			}
		}
		estimate := cost{bytes: float64(matches * valueBytes * (2 + compiled.NumSubexp()))}
		if replaces {
			references := countAny(call.getText(2), "$")
			estimate.bytes += bufferGrowth * (float64(len(text))*(1+references) + float64(matches)*call.getLength(2))
		}
		return call.runOriginal(estimate)
	}
}

// countMatches does the work of a scan in a form that the timeout can interrupt, and returns about the number of matches.
func countMatches(m *meter, compiled *pattern.Pattern, text string) (count int) {
	for reader := (cancellableReader{meter: m}); text != "" && !m.Cancelled(); {
		reader.text = text
		match := compiled.FindReaderIndex(&reader)
		if count++; match == nil || compiled.IsAnchored() {
			break
		}
		text = text[max(match[1], 1):]
	}
	return count + 1
}
