package cli

import "testing"

func TestMaxWritesOnAReadRuleIsRejectedOrReported(t *testing.T) {
	const limit = "limits: {maxWrites: 7}"
	t.Run("grant rule with only Reads", func(t *testing.T) {
		file := writeEditedManifests(t, "tools: [orders.get, orders.delete]", "tools: [orders.get]\n    "+limit)
		runCLI(t, "", "explain", "clerk", "-f", file).expectOutput(t, 0, "orders.get").expectNoOutput(t, "7 writes")
		runCLI(t, "", "check", "-f", file).expectOutput(t, 0, "rule orders sets maxWrites, which is ignored")
	})
	t.Run("grant rule with a write", func(t *testing.T) {
		file := writeEditedManifests(t, "tools: [orders.get, orders.delete]", "tools: [orders.get, orders.delete]\n    "+limit)
		runCLI(t, "", "explain", "clerk", "-f", file).expectOutput(t, 0, "7 writes")
		runCLI(t, "", "check", "-f", file).expectOutput(t, 0).expectNoOutput(t, "is ignored")
	})
	for fields, isRead := range map[string]bool{
		"methods: [GET]":                true,
		"methods: [POST], effect: Read": true,
		"git: {repository: acme/shop}":  true,

		"methods: [POST], whenTainted: Deny":                  false,
		"effect: Write, whenTainted: Deny":                    false,
		`git: {repository: acme/shop, pushRefs: ["agent/*"]}`: false,
	} {
		t.Run("egress rule with "+fields, func(t *testing.T) {
			file := writeEditedManifests(t, "inputs: Trusted}", "inputs: Trusted, egress: [{name: api, host: api.example, "+fields+", "+limit+"}]}")
			if result := runCLI(t, "", "explain", "clerk", "-f", file); isRead {
				result.expectOutput(t, 2, "spec.egress[0].limits.maxWrites", "admits only Reads")
			} else {
				result.expectOutput(t, 0, "7 writes")
			}
		})
	}
}
