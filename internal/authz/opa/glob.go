package opa

import (
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/gobwas/glob"
	"github.com/gobwas/glob/syntax"
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown/builtins"

	"sallyport.dev/sallyport/internal/authz/pattern"
	"sallyport.dev/sallyport/internal/authz/sizedcache"
)

const (
	globCacheBytes    = 4 << 20
	maxGlobBytes      = 8 << 10
	maxGlobDelimiters = 64
	// maxGlobBacktracking limits the worst case of a match by the glob library, which the timeout cannot interrupt.
	maxGlobBacktracking = 1e7
)

var errGlobSize = fmt.Errorf("the pattern has over %d KiB, or over %d delimiters", maxGlobBytes>>10, maxGlobDelimiters)

type globKey struct{ source, delimiters string }

// compiledGlobs replaces OPA's cache, which holds 100 patterns of any size.
var compiledGlobs = sizedcache.New[globKey, *glob.Pattern](globCacheBytes)

// evaluateGlobMatch uses the glob library where its backtracking is certainly short, and otherwise an equivalent
// regular expression, which takes linear time.
func evaluateGlobMatch(call builtinCall) error {
	delimiters, ok := parseDelimiters(call.terms[1].Value)
	if !ok || !call.areStrings(0, 2) {
		return call.runOriginal(cost{}) // It reports the type error.
	}
	key, text := globKey{call.getText(0), delimiters}, call.getText(2)
	if len(key.source) > maxGlobBytes || len(delimiters) > maxGlobDelimiters {
		return call.rejectCall(errGlobSize)
	}
	compiled, found := compiledGlobs.Get(key)
	if !found {
		var err error
		key.source = strings.Clone(key.source)
		if compiled, err = glob.Compile(key.source, []rune(delimiters)...); err != nil {
			return call.wrapError(err)
		}
		compiledGlobs.Add(key, compiled, pattern.EstimateParseBytes(key.source))
	}
	length := float64(len(text) + len(key.source))
	if length*countCombinations(length, countAny(key.source, "*"))*math.Exp2(countAny(key.source, ",")) <= maxGlobBacktracking {
		return call.iterate(ast.InternedTerm(compiled.Match(text)))
	}
	return call.matchPattern(translateGlob(key.source, delimiters), text)
}

// parseDelimiters reads the second operand of glob.match, where null means none and an empty array means a dot.
func parseDelimiters(operand ast.Value) (delimiters string, ok bool) {
	if _, isNull := operand.(ast.Null); isNull {
		return "", true
	}
	runes, err := builtins.RuneSliceOperand(operand, 2)
	if len(runes) == 0 {
		return ".", err == nil
	}
	return string(runes), true
}

// translateGlob returns the regular expression that matches what source, a valid glob, does.
func translateGlob(source, delimiters string) string {
	quoteClass := func(characters string) string { return strings.ReplaceAll(regexp.QuoteMeta(characters), "-", `\-`) }
	anyCharacter := "."
	if delimiters != "" {
		anyCharacter = "[^" + quoteClass(delimiters) + "]"
	}
	translations := map[syntax.TokenType]string{
		syntax.Any: anyCharacter + "*", syntax.Super: ".*", syntax.Single: anyCharacter,
		syntax.TermsOpen: "(?:", syntax.TermSeparator: "|", syntax.TermsClose: ")",
		syntax.RangeOpen: "[", syntax.Not: "^", syntax.RangeBetween: "-", syntax.RangeClose: "]",
	}
	var expression strings.Builder
	lexer := syntax.NewLexer(source)
	for token := lexer.Next(); token.Type != syntax.EOF && token.Type != syntax.Error; token = lexer.Next() {
		translation, isOperator := translations[token.Type]
		if !isOperator {
			translation = quoteClass(token.Data)
		}
		expression.WriteString(translation)
	}
	return "(?s)^" + expression.String() + "$"
}
