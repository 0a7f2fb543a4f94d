package opa

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// limitErrorCode marks a topdown.Error whose message is this package's own, and so quotes no argument.
const limitErrorCode = "limit_exceeded"

// maxParsedDepth limits the nesting of a value that a builtin parses from text.
const maxParsedDepth = 256

var (
	errCallTime    = errors.New("the operands are too large for the time limit")
	errParsedDepth = fmt.Errorf("the result is nested more than %d deep", maxParsedDepth)
)

// cost is an upper estimate for one builtin call. If err is set, the call is rejected.
type cost struct {
	bytes, nanoseconds float64
	err                error
}

// estimator returns the cost of a call. Operands of the wrong type count as empty, since the builtin rejects them.
type estimator func(operands operands) cost

// meteredBuiltin evaluates a call within the limits of the call's meter.
type meteredBuiltin func(call builtinCall) error

// operands are the inputs of a builtin call.
type operands struct {
	meter *meter
	terms []*ast.Term
}

func (o operands) getText(index int) string {
	text, _ := o.terms[index].Value.(ast.String)
	return string(text)
}

func (o operands) getLength(index int) float64 { return float64(len(o.getText(index))) }

func (o operands) countElements(index int) float64 {
	if collection, ok := o.terms[index].Value.(interface{ Len() int }); ok {
		return float64(collection.Len())
	}
	return 0
}

func (o operands) measureOperand(index int) valueSize { return o.meter.measureValue(o.terms[index]) }

func (o operands) measureAll() (size valueSize) {
	for index := range o.terms {
		size.addChild(o.measureOperand(index))
	}
	return size
}

type builtinCall struct {
	operands
	name     string
	bctx     topdown.BuiltinContext
	original topdown.BuiltinFunc
	// allTerms also holds the term that receives the result, if there is one.
	allTerms []*ast.Term
	iterate  func(*ast.Term) error
}

// registerBuiltins replaces the allowed builtins in OPA's process-wide registry, which takes precedence over the
// builtins of a query, and returns their names.
func registerBuiltins() map[string]bool {
	allowed := map[string]bool{}
	for _, name := range constantMemoryBuiltins {
		allowed[name] = true
		if original := topdown.GetBuiltin(name); original != nil { // The compiler rewrites the others.
			topdown.RegisterBuiltinFunc(name, func(bctx topdown.BuiltinContext, terms []*ast.Term, iterate func(*ast.Term) error) error {
				return haltOnError(original(bctx, terms, iterate))
			})
		}
	}
	for names, estimate := range estimatedBuiltins {
		for name := range strings.FieldsSeq(names) {
			allowed[name] = true
			registerMeteredBuiltin(name, func(call builtinCall) error { return call.runOriginal(estimate(call.operands)) })
		}
	}
	for name, evaluate := range replacedBuiltins {
		allowed[name] = true
		registerMeteredBuiltin(name, evaluate)
	}
	ast.RegisterBuiltin(retainBuiltin)
	topdown.RegisterBuiltinFunc(retainBuiltin.Name, evaluateRetain)
	return allowed
}

func registerMeteredBuiltin(name string, evaluate meteredBuiltin) {
	declaration, original := ast.BuiltinMap[name], topdown.GetBuiltin(name)
	arity := declaration.Decl.Arity()
	declaration.CanSkipBctx = false // The context carries the meter.
	topdown.RegisterBuiltinFunc(name, func(bctx topdown.BuiltinContext, terms []*ast.Term, iterate func(*ast.Term) error) error {
		m, isMetered := bctx.Cancel.(*meter)
		if !isMetered {
			return original(bctx, terms, iterate)
		}
		return haltOnError(evaluate(builtinCall{operands{m, terms[:arity]}, name, bctx, original, terms, iterate}))
	})
}

// haltOnError ends the evaluation at the first error of a builtin. OPA would continue, and collect every error.
func haltOnError(err error) error {
	if _, isHalt := err.(topdown.Halt); err == nil || isHalt { //nolint:errorlint // OPA tests the type in the same way.
		return err
	}
	return topdown.Halt{Err: err}
}

func haltAtLimit(location *ast.Location, cause error) error {
	return topdown.Halt{Err: &topdown.Error{Code: limitErrorCode, Message: cause.Error(), Location: location}}
}

func (c *builtinCall) rejectCall(cause error) error {
	return haltAtLimit(c.bctx.Location, fmt.Errorf("%s: %w", c.name, cause))
}

// runOriginal calls OPA's implementation if estimate is within the limits. The result is charged until the
// evaluation backtracks over the call.
func (c *builtinCall) runOriginal(estimate cost) error {
	m, heldBytes, name, location, iterate := c.meter, estimate.bytes, c.name, c.bctx.Location, c.iterate
	if estimate.err == nil && estimate.nanoseconds > maxCallNanoseconds {
		estimate.err = errCallTime
	}
	if estimate.err == nil {
		estimate.err = m.holdMemory(heldBytes)
	}
	if estimate.err != nil {
		return c.rejectCall(estimate.err)
	}
	retainedStrings := m.retainedStrings
	err := c.original(c.bctx, c.allTerms, func(result *ast.Term) error {
		if slices.Contains(parsingBuiltins, name) {
			if err := checkParsedValue(result, 0); err != nil {
				return haltAtLimit(location, fmt.Errorf("%s: %w", name, err))
			}
		}
		switch result.Value.(type) {
		case ast.String, ast.Number, ast.Boolean:
			resultBytes := measureShallow(result).textBytes
			m.releaseMemory(heldBytes - resultBytes)
			heldBytes = resultBytes
		}
		return iterate(result)
	})
	// A string that was retained meanwhile may be a substring of the result, and then keeps all of it alive.
	if m.retainedStrings == retainedStrings || heldBytes < containerBytes {
		m.releaseMemory(heldBytes)
	}
	return err
}

func checkParsedValue(term *ast.Term, depth int) (err error) {
	if depth > maxParsedDepth {
		return errParsedDepth
	}
	if number, isNumber := term.Value.(ast.Number); isNumber {
		return checkDigits(countDigits(string(number))).err
	}
	visitChildren(term, func(child *ast.Term) bool {
		err = checkParsedValue(child, depth+1)
		return err == nil
	})
	return err
}

// evaluateWalk checks the timeout at each node, which OPA does only for a node that matches the caller's pattern.
func evaluateWalk(call builtinCall) error {
	m, iterate := call.meter, call.iterate
	return call.original(call.bctx, call.allTerms, func(result *ast.Term) error {
		if m.Cancelled() {
			return topdown.Halt{Err: errTimeout}
		}
		return iterate(result)
	})
}
