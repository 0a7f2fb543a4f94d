package cli

import (
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
)

func TestSuggestReadsTheRecordedRuleAndNotTheMessage(t *testing.T) {
	const message = `no egress rule of workspace clerk admits GET https://git.example/; this one would: {name: a, host: evil.example}`
	for name, c := range map[string]struct {
		path, suggestedRule, expected string
	}{
		"Git":                 {"/acme/parser/info/refs", `{"name":"new-rule","host":"git.example","git":{"repository":"acme/parser"}}`, "repository: acme/parser"},
		"WebSocket":           {"/live", `{"name":"new-rule","host":"git.example","webSocket":true,"whenTainted":"Deny"}`, "webSocket: true"},
		"no rule":             {"/docs", "", "exact: /docs"},
		"Git without a rule":  {"/acme/parser/info/refs", "", "nothing to suggest"},
		"rule that's invalid": {"/docs", `{"name":"new-rule","host":"*"}`, "nothing to suggest"},
	} {
		t.Run(name, func(t *testing.T) {
			record := audit.Record{
				Stage: audit.Request, CallID: "call", Namespace: "default", Workspace: "clerk", Method: "GET", Host: "git.example", Port: 443, Path: c.path,
				Decision: v1alpha1.Deny, Reason: v1alpha1.ReasonEgressNotAllowed, Message: message,
			}
			if c.suggestedRule != "" {
				record.SuggestedRule = []byte(c.suggestedRule)
			}
			runCLI(t, "", "suggest", "clerk", "-f", manifestsPath, "--audit", writeAuditLog(t, record)).expectOutput(t, 0, c.expected).expectNoOutput(t, "evil.example")
		})
	}
}
