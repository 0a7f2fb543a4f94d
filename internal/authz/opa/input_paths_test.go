package opa

import (
	"flag"
	"fmt"
	"testing"

	"pgregory.net/rapid"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func TestPrunedInputGivesTheSameFindingsAsTheWholeInput(t *testing.T) {
	// A helper rule is added only with the value that uses it, since it would otherwise extend every module's input paths.
	helpers := map[string]string{
		`pin`:                 `pin := input.call.arguments.pin`,
		`data.sallyport.both`: `both := input.call.arguments`,
		`field("amount")`:     `field(name) := input.call.arguments[name]`,
		`second`:              `second := 1 if input.call.tool == "none" else := input.call.arguments.amount`,
	}
	values := rapid.SampledFrom([]string{
		`input`, `input.call`, `input.call.arguments`, `input.call.arguments.pin`, `input["call"].arguments["amount"]`,
		`input.call.arguments.pin[0]`, `input.call.arguments.pin.more`, `input.call.arguments.missing`, `input.call.arguments[_]`,
		`input[_].arguments`, `input.call.arguments[input.call.arguments.pin]`, `input.call[concat("", ["argu", "ments"])].pin`,
		`imported`, `imported.arguments.amount`, `pin`, `data.sallyport.both`, `field("amount")`, `second`,
		`[k | some k, _ in input.call.arguments]`, `{"a": [input.call.arguments.amount]}`, `$"{input.call.arguments.amount}"`,
		`object.get(input, ["call", "arguments", "pin"], 0)`, `count([1 | not input.call.arguments.amount])`,
		`count([1 | every v in [1] { input.call.arguments.amount > v }])`,
	})
	overrides := rapid.SampledFrom([]string{
		``, ` with input.call.arguments.pin as "x"`, ` with input.call.arguments as {"amount": 1}`,
		` with input.call.arguments.amount as input.call.arguments.pin`, ` with input.call.arguments.pin.more as 1`,
	})
	modules := rapid.Custom(func(rt *rapid.T) string {
		rules := "import input.call as imported\n"
		for _, value := range rapid.SliceOfNDistinct(values, 1, 3, rapid.ID).Draw(rt, "values") {
			rules += fmt.Sprintf("deny contains [v] if { v := %s%s }\n%s\n", value, overrides.Draw(rt, "with"), helpers[value])
		}
		return rules
	})
	// OPA's type checker rejects a few of the combinations.
	modules = modules.Filter(func(rules string) bool { return compileRego(rules).err == nil })
	rapid.Check(t, func(rt *rapid.T) {
		p := compileRego(modules.Draw(rt, "rules"))
		got := evaluateToString(t, p)
		p.engine.(*embeddedEngine).inputPaths = &pathTree{includesAll: true}
		if expected := evaluateToString(t, p); got != expected {
			rt.Fatalf("got %s, expected %s", got, expected)
		}
	})
}
