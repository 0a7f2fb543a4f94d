package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"

	"sallyport.dev/sallyport/test/testenv"
)

// findRecord returns an error unless a gateway has a record of the workspace that matches pattern.
func (f egressFixture) findRecord(pattern string) error {
	record := regexp.MustCompile(`"namespace":"` + f.Namespace + `".*` + pattern)
	if !slices.ContainsFunc(f.getOperatorLogs("gateway"), record.MatchString) {
		return fmt.Errorf("no gateway has a record that matches %s", pattern)
	}
	return nil
}

func TestTaintDeniesExternalRulesAndAllowsTheModelRule(t *testing.T) {
	t.Parallel()
	var openCount, totalCount atomic.Int32
	f := newEgressFixture(t, "key", modelEgress+`
  - {name: web, host: web.outside.test, port: PORT}
  - {name: hook, host: hook.outside.test, port: PORT, methods: [POST], content: Trusted, whenTainted: Deny}
  - {name: pinned, host: pinned.outside.test, port: PORT, tls: Passthrough, content: Trusted, whenTainted: Deny}`,
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(w, "hello")
			if r.URL.Path == "/hold" {
				openCount.Add(1)
				totalCount.Add(1)
				defer openCount.Add(-1)
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			}
		}))

	const expectedCount = 4
	f.expectOutput(`for i in 1 2; do
		curl -s -X POST https://hook.outside.test:PORT/hold >/dev/null 2>&1 &
		curl -s --cacert /etc/outside.crt https://pinned.outside.test:PORT/hold >/dev/null 2>&1 &
	done`)
	testenv.WaitUntil(t, func() error { return checkConnectionCount("opened", totalCount.Load(), expectedCount) })
	const modelRequest = `curl -sS https://model.outside.test:PORT/v1/messages -d `
	f.expectOutput(modelRequest+`'{}'`, "hello")
	testenv.RequireNoError(t, checkConnectionCount("open before the taint", openCount.Load(), expectedCount))

	f.expectOutput(`curl -sS https://web.outside.test:PORT/ && curl -sS -X POST https://hook.outside.test:PORT/`, "hello\nUNTRUSTED_CONTENT: ", "web.outside.test")
	testenv.WaitUntil(t, func() error { return checkConnectionCount("open after the taint", openCount.Load(), 0) })
	for _, host := range []string{"hook", "pinned"} {
		testenv.WaitUntil(t, func() error {
			return f.findRecord(`"UNTRUSTED_CONTENT".*"durationNanos".*"host":"` + host)
		})
	}
	f.expectOutput(`curl -sS https://pinned.outside.test:PORT/`, "UNTRUSTED_CONTENT: ")

	f.expectOutput(modelRequest+`'{"tools": [{"type": "custom", "name": "bash"}]}'`, "hello")
	f.expectOutput(modelRequest+`'{"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}'`, "ARGUMENT_NOT_ALLOWED: /tools/0/type")
	f.expectOutput(modelRequest+`'{"mcp_servers": [{"type": "url", "url": "https://attacker.example"}]}'`, "ARGUMENT_NOT_ALLOWED: /mcp_servers")
}

func checkConnectionCount(state string, actual, expected int32) error {
	if actual != expected {
		return fmt.Errorf("%d connections are %s, expected %d", actual, state, expected)
	}
	return nil
}
