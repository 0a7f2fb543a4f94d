package opa

import (
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
	"github.com/open-policy-agent/opa/v1/types"
)

// retainBuiltin charges its first operand to the meter. If the second is true, the value is part of a new value, and
// also counts towards maxExpandedBytes. It is not in the capabilities, so a policy cannot call it.
var retainBuiltin = &ast.Builtin{Name: "sallyport_retain", Decl: types.NewFunction(types.Args(types.A, types.B), nil)}

func evaluateRetain(bctx topdown.BuiltinContext, operands []*ast.Term, iterate func(*ast.Term) error) error {
	m := bctx.Cancel.(*meter)
	size, err := m.chargeRetained(operands[0])
	if operands[1].Value == ast.Boolean(true) {
		m.expandedBytes += size.bytes()
	}
	if err == nil && m.expandedBytes > maxExpandedBytes {
		err = errValueSize
	}
	if err != nil {
		return haltAtLimit(bctx.Location, err)
	}
	return iterate(nil)
}

// instrumentRules adds a call of retainBuiltin wherever OPA keeps a value after it backtracks: for the elements of
// comprehensions, the results of rules, and the arguments of functions, which key a cache. It also adds one after
// each assignment of a composite literal, since a chain of those can double a value in each step.
//
// The rules must be compiled, so that heads and literals hold variables and no references.
func instrumentRules(rules []*ast.Rule) {
	visitor := ast.NewGenericVisitor(func(node any) bool {
		switch node := node.(type) {
		case *ast.Rule:
			instrumentRule(node)
		case *ast.ArrayComprehension:
			node.Body = instrumentBody(node.Body, node.Term)
		case *ast.SetComprehension:
			node.Body = instrumentBody(node.Body, node.Term)
		case *ast.ObjectComprehension:
			node.Body = instrumentBody(node.Body, node.Key, node.Value)
		case *ast.Every:
			node.Body = instrumentBody(node.Body)
		}
		return false
	})
	for _, rule := range rules {
		visitor.Walk(rule)
	}
}

func instrumentRule(rule *ast.Rule) {
	head := rule.Head
	isConstant := func(term *ast.Term) bool { return term == nil || term.IsGround() }
	var calls ast.Body
	for _, argument := range head.Args {
		calls = append(calls, newRetainCall(argument, false, rule.Location))
	}
	results := slices.DeleteFunc(slices.Concat(head.Ref()[1:], ast.Ref{head.Key, head.Value}), isConstant)
	if len(head.Args) == 0 || head.Value != nil && isCompositeLiteral(head.Value) {
		rule.Body = slices.Concat(calls, instrumentBody(rule.Body, results...))
	} else {
		// The function returns an existing value, which may be large, and builds nothing around it.
		rule.Body = slices.Concat(calls, instrumentBody(rule.Body))
		for _, result := range results {
			rule.Body = append(rule.Body, newRetainCall(result, false, rule.Location))
		}
	}
}

// instrumentBody returns body with a call after each assignment of a composite literal, and one for each of results.
func instrumentBody(body ast.Body, results ...*ast.Term) ast.Body {
	var instrumented ast.Body
	for _, expression := range body {
		instrumented = append(instrumented, expression)
		if !expression.IsEquality() || expression.Negated {
			continue
		}
		for side := range 2 {
			if _, isVariable := expression.Operand(side).Value.(ast.Var); isVariable && isCompositeLiteral(expression.Operand(1-side)) {
				instrumented = append(instrumented, newRetainCall(expression.Operand(side), true, expression.Location))
			}
		}
	}
	for _, result := range results {
		instrumented = append(instrumented, newRetainCall(result, true, body.Loc()))
	}
	return instrumented
}

func isCompositeLiteral(term *ast.Term) bool {
	switch term.Value.(type) {
	case *ast.Array, ast.Object, ast.Set:
		return !term.IsGround()
	}
	return false
}

func newRetainCall(value *ast.Term, isPartOfNewValue bool, location *ast.Location) *ast.Expr {
	return retainBuiltin.Expr(value, ast.BooleanTerm(isPartOfNewValue)).SetLocation(location)
}
