package decision

import "testing"

// BenchmarkRequestChecks measures the checks of a model SDK's headers, which run for each request.
func BenchmarkRequestChecks(b *testing.B) {
	rule := newEgressWorkspace(b, "{name: r, host: a.example, credential: {header: {name: x-api-key, secretKeyRef: {name: a, key: b}}}}").EgressRules()[0]
	request := &EgressRequest{Method: "POST", Query: "beta=true", Header: map[string][]string{}}
	for _, name := range []string{"Accept", "Accept-Encoding", "Anthropic-Beta", "Anthropic-Version", "Content-Length", "Content-Type", "User-Agent",
		"X-Stainless-Arch", "X-Stainless-Lang", "X-Stainless-Package-Version", "X-Stainless-Retry-Count", "X-Stainless-Runtime"} {
		request.Header[name] = []string{"value"}
	}
	for b.Loop() {
		if rule.checkMethodOverride(request) != nil || rule.checkAgentCredential(request) != nil {
			b.Fatal("the request was denied")
		}
		rule.RemovePlaceholders(request.Header, request.Query)
	}
}
