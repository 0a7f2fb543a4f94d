package opa

import (
	"fmt"
	"strings"
	"testing"
)

func TestIneffectiveRegoIsRejectedWithItsLine(t *testing.T) {
	const denies = "deny contains \"no\" if input.call.arguments.pin == \"x\"\n"
	for name, c := range map[string]struct {
		rules, expected string
		// staysInForce is true if a stored policy is still evaluated, and false if it denies everything.
		staysInForce bool
	}{
		"data":              {denies + `deny contains "no" if input.call.tool in data.blocked`, "line 3: data.blocked is always undefined", false},
		"negated data":      {denies + `deny contains "no" if not data.lists.allowed[input.call.tool]`, "line 3: data.lists.allowed is always undefined", false},
		"imported data":     {"import data.lists\n" + denies + `deny contains "no" if lists.blocked[_]`, "line 4: data.lists.blocked is always undefined", false},
		"data in a head":    {denies + `deny contains data.message`, "line 3: data.message is always undefined", false},
		"data in a closure": {denies + `deny contains "no" if count([x | some x in data.blocked]) > 0`, "line 3: data.blocked is always undefined", false},
		"data in else":      {"f := 1 if false\nelse := data.limit\ndeny contains \"no\" if f == 2", "line 3: data.limit is always undefined", false},
		"missing rule":      {denies + `deny contains "no" if data.sallyport.blocked`, "line 3: data.sallyport.blocked is always undefined", false},
		"misnamed set":      {denies + `violation contains "no" if input.call`, "line 3: nothing evaluates the rule violation", false},
		"allow rule":        {denies + `default allow := false`, "line 3: nothing evaluates the rule allow", false},
		"misnamed object":   {denies + `denied[message] := 1 if message := input.call.tool`, "line 3: nothing evaluates the rule denied", false},
		"used by unused":    {denies + "is_admin if input.call\nwarn contains \"no\" if is_admin", "line 3: nothing evaluates the rule is_admin", false},
		"unused function":   {denies + `double(x) := 2 * x`, "line 3: nothing evaluates the rule double", true},
		"unused constant":   {denies + `limit := 5`, "line 3: nothing evaluates the rule limit", true},
		"unused alias":      {denies + `arguments := input.call.arguments`, "line 3: nothing evaluates the rule arguments", true},
		"conditional value": {denies + `violation := "no" if input.call`, "line 3: nothing evaluates the rule violation", false},
		"unit test":         {denies + `test_denies if deny with input.call.arguments.pin as "x"`, "line 3: nothing evaluates the rule test_denies", true},
		"huge number":       {denies + `deny contains "no" if 1e5000 + 1 > 0`, "line 3: a number has over 2000 digits", false},
	} {
		t.Run(name, func(t *testing.T) {
			p := compileRego(c.rules)
			if errs := p.Validate(); !strings.Contains(fmt.Sprint(errs), c.expected) {
				t.Errorf("got %v, expected %q", errs, c.expected)
			}
			if _, err := p.EvaluateInput(t.Context(), evaluationTime, sampleInput, nil); (err == nil) != c.staysInForce {
				t.Errorf("the evaluation's error is %v, and staysInForce is %t", err, c.staysInForce)
			}
		})
	}
}

func TestRulesThatDenyReachesAreAccepted(t *testing.T) {
	for name, rules := range map[string]string{
		"chain":           "limit := 5\nover(x) if x > limit\nrequire_approval contains \"no\" if over(input.call.arguments.amount)",
		"full path":       "limits := {\"a\": 1}\ndeny contains \"no\" if data.sallyport.limits.a == 1",
		"default":         "default risky := false\nrisky if input.call\ndeny contains \"no\" if risky",
		"else":            "limit := 5\nlevel := 1 if false else := limit\ndeny contains \"no\" if level",
		"reference heads": "limits.a := 1\nlimits.b := 2\ndeny contains \"no\" if limits[input.call.tool]",
		"whole prefix":    "limits.a := 1\nlimits.b := 2\ndeny contains \"no\" if count(limits) > 1",
		"every":           "banned := {1}\ndeny contains \"no\" if every x in input.call.arguments { not x in banned }",
		"replacement":     "same(x) := x\ndeny contains \"no\" if lower(\"A\") == \"A\" with lower as same",
		"template string": "why := \"x\"\ndeny contains $\"{why}\"",
		"key named data":  "deny contains \"no\" if input.call.arguments.data.x",
	} {
		t.Run(name, func(t *testing.T) {
			if errs := compileRego(rules).Validate(); len(errs) > 0 {
				t.Error(errs)
			}
		})
	}
}
