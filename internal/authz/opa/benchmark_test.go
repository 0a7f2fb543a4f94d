package opa

import "testing"

func BenchmarkEvaluate(b *testing.B) {
	for name, rules := range map[string]string{
		"comparisons": `deny contains "no" if input.call.arguments.pin == "x"
			require_approval contains "large" if input.call.arguments.amount < 100`,
		"builtins": `is_secret(text) if regex.match("^[a-z]+-[0-9]+$", lower(text))
			deny contains sprintf("%s is secret", [key]) if { some key, value in input.call.arguments; is_string(value); is_secret(value) }
			deny contains "no" if glob.match("*.example", [], input.call.arguments.pin)`,
	} {
		b.Run(name, func(b *testing.B) {
			p := compileRego(rules)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := p.EvaluateInput(b.Context(), evaluationTime, sampleInput, nil); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
