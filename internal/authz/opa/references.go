package opa

import (
	"cmp"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

// findRules returns the rules that ref can evaluate.
func findRules(compiler *ast.Compiler, ref ast.Ref) []*ast.Rule {
	return compiler.GetRulesDynamicWithOpts(ref, ast.RulesOptions{IncludeHiddenModules: true})
}

// visitDataRefs calls visit for each reference in rule that starts with data, which includes those to other rules.
func visitDataRefs(rule *ast.Rule, visit func(ref ast.Ref, location *ast.Location)) {
	ast.WalkTerms(rule, func(term *ast.Term) bool {
		if ref, isRef := term.Value.(ast.Ref); isRef && ref.HasPrefix(ast.DefaultRootRef) {
			visit(ref, cmp.Or(term.Location, rule.Location))
		}
		return false
	})
}

// checkDataRefs returns an error for each reference to data that no rule defines. No data is loaded, so such a
// reference is always undefined, and a deny rule that reads it never matches.
func checkDataRefs(compiler *ast.Compiler, rules []*ast.Rule) (errs ast.Errors) {
	for _, rule := range rules {
		visitDataRefs(rule, func(ref ast.Ref, location *ast.Location) {
			if len(findRules(compiler, ref)) == 0 {
				errs = append(errs, ast.NewError(ast.CompileErr, location,
					"%s is always undefined, because a policy has no data but its own rules; define the value as a rule, or use spec.remote", ref.GroundPrefix()))
			}
		})
	}
	return errs
}

// checkNumberLiterals returns an error for each number in module that exceeds maxDigits.
func checkNumberLiterals(module *ast.Module) (errs ast.Errors) {
	ast.WalkTerms(module, func(term *ast.Term) bool {
		if number, isNumber := term.Value.(ast.Number); isNumber && countDigits(string(number)) > maxDigits {
			errs = append(errs, ast.NewError(ast.CompileErr, term.Location, "%v", errTooManyDigits))
		}
		return false
	})
	return errs
}

// checkUnusedRules returns an error for each rule that neither deny nor require_approval evaluates. Those in
// decisions may be meant to deny, as a misspelled deny is. Those in helpers cannot be. parsed holds rules before compilation.
func checkUnusedRules(compiler *ast.Compiler, rules, parsed []*ast.Rule) (decisions, helpers ast.Errors) {
	used := map[*ast.Rule]bool{}
	visitedRefs := map[string]bool{}
	var markUsed func(ref ast.Ref, _ *ast.Location)
	markUsed = func(ref ast.Ref, _ *ast.Location) {
		if visitedRefs[ref.String()] {
			return
		}
		visitedRefs[ref.String()] = true
		for _, rule := range findRules(compiler, ref) {
			if !used[rule] {
				used[rule] = true
				visitDataRefs(rule, markUsed)
			}
		}
	}
	markUsed(packagePath.Append(ast.StringTerm(denyRule)), nil)
	markUsed(packagePath.Append(ast.StringTerm(approvalRule)), nil)
	for index, rule := range rules {
		if used[rule] {
			continue
		}
		err := ast.NewError(ast.CompileErr, rule.Location,
			"nothing evaluates the rule %s; rename it to %s or %s, use it in one of them, or remove it", rule.Head.Ref().GroundPrefix(), denyRule, approvalRule)
		if isHelperRule(parsed[index]) {
			helpers = append(helpers, err)
		} else {
			decisions = append(decisions, err)
		}
	}
	return decisions, helpers
}

// isHelperRule reports whether rule, as it was parsed, is a function, a unit test, an alias, or a constant that is not a boolean.
func isHelperRule(rule *ast.Rule) bool {
	head := rule.Head
	if len(head.Args) > 0 || strings.HasPrefix(head.Ref()[0].String(), "test_") {
		return true
	}
	if head.RuleKind() == ast.MultiValue || !rule.Body.Equal(ast.NewBody(ast.NewExpr(ast.BooleanTerm(true)))) {
		return false
	}
	switch head.Value.Value.(type) {
	case ast.Boolean:
		return false
	case ast.Ref:
		return true
	}
	return ast.IsConstant(head.Value.Value)
}
