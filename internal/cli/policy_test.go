package cli

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/internal/cli/policytest"
	"sallyport.dev/sallyport/test/testenv"
)

func writeEgressManifests(t *testing.T, replacements ...string) string {
	t.Helper()
	return writeEditedManifests(t, append(replacements, "inputs: Trusted}", `inputs: Trusted, egress: [
  {name: docs, host: docs.example},
  {name: model, host: model.example, methods: [POST], paths: [{exact: /v1}], whenTainted: Deny, where: [{argument: /tools, absent: true}]},
  {name: opaque, host: opaque.example, tls: Passthrough, content: Trusted, whenTainted: Deny},
  {name: code, host: git.example, git: {repository: acme/shop, pushRefs: ["agent/*"]}}]}`)...)
}

func TestExplainPrintsBothDecisionsAndWarnsOfExfiltration(t *testing.T) {
	got := runCLI(t, "", "explain", "clerk", "-f", writeEgressManifests(t)).expectOutput(t, 0, "It is untainted", "regions")
	got.out = strings.Join(strings.Fields(got.out), " ")
	got.expectOutput(t, 0,
		"shop/orders.note Write Allow RequireApproval no clerk/notes /file is under /notes",
		"shop/orders.delete Irreversible RequireApproval RequireApproval yes clerk/orders",
		"POST model.example/v1 External Allow Deny yes model /tools is absent",
		"git git.example/acme/shop, push to agent/* Write Allow Allow",
		"shop/mail.send (rule clerk/mail): its effect is External", "(rule docs): a request's URL", "(rule code): anyone who can read",
	).expectNoOutput(t, "orders.refund", "(rule model)", "(rule opaque)", "(rule clerk/orders)", "(rule clerk/notes)")

	runCLI(t, "", "explain", "clerk", "-f", writeEditedManifests(t, "approval: {mode: Never}", "")).expectOutput(t, 0).expectNoOutput(t, "Warning")
	runCLI(t, "", "explain", "clerk", "-f", writeEditedManifests(t, "inputs: Trusted", "suspend: true"), "-o", "json").expectOutput(t, 0, "is suspended", `"taintedBy":"its inputs`)
	runCLI(t, "", "explain", "nobody", "-f", manifestsPath).expectOutput(t, 2, "no workspace nobody")
}

func TestExplainWarnsOfDryRunsAndOfAServersOwnEgress(t *testing.T) {
	explain := func(server string, more ...string) commandResult {
		return runCLI(t, "", "explain", "clerk", "-f", writeEditedManifests(t, append(more, "mcp: {serviceRef: {name: shop, port: 8080}}", server)...))
	}
	const outside, dryRun = "mcp: {url: 'https://shop.example'}", "shop/orders.delete (rule clerk/orders): the arguments of a dry run can reach shop.example"
	explain(outside).expectOutput(t, 0, dryRun).expectNoOutput(t, "(rule clerk/notes)")
	explain(outside, "- name: orders\n", "- name: orders\n    whenTainted: Deny\n").expectOutput(t, 0).expectNoOutput(t, "(rule clerk/orders)")
	explain("stdio: {image: shop, command: [shop], egress: [{name: api, host: shop.example}]}").
		expectOutput(t, 0, dryRun, "shop/orders.get (rule clerk/orders): its arguments can reach shop.example")
	explain("stdio: {image: shop, command: [shop]}").expectOutput(t, 0).expectNoOutput(t, "can reach")
}

func TestTestComparesActualWithExpectedDecisions(t *testing.T) {
	manifests := writeEgressManifests(t)
	runCases := func(t *testing.T, cases string) commandResult {
		return runCLI(t, cases, "test", "-f", manifests, "-w", "clerk", "-")
	}
	runCases(t, `# Notes
- {tool: orders.note, arguments: {file: /notes/1}, expect: Allow}
- {tool: orders.note, arguments: {file: /notes/1}, tainted: true, expect: RequireApproval, reason: UNTRUSTED_CONTENT}
---
- {url: "https://docs.example/a?b", expect: Allow}
- {url: "http://docs.example", expect: Deny}
- {url: "https://opaque.example/any", method: PUT, expect: Allow}
- {url: "https://model.example/v1", method: POST, body: {prompt: hello}, expect: Allow}
- {url: "https://model.example/v1", method: POST, body: {tools: [1]}, expect: Deny, reason: ARGUMENT_NOT_ALLOWED}
`).expectOutput(t, 0, "7 of 7 cases passed")
	runCases(t, `{"tool": "orders.get", "arguments": {"id": 1, "id": 2}, "expect": "Deny"}`).expectOutput(t, 0)
	runCases(t, "- {tool: orders.get, expect: Allow}\n- {name: no refunds, tool: orders.refund, expect: Allow}").
		expectOutput(t, 1, "FAIL standard input: case 2: no refunds", "actual    Deny TOOL_NOT_ALLOWED", "1 of 2")
	runCases(t, "- {tool: orders.refund, expect: Deny, reason: POLICY_DENIED}").expectOutput(t, 1)
	for cases, expected := range map[string]string{
		"- {tool: orders.get}":                                  `case 1: "expect" is required`,
		"- {tool: orders.get, expect: Allow, taint: true}":      `unknown field "taint"`,
		"- {tool: orders.get, expect: Deny, workspace: clrek}":  "no workspace default/clrek",
		"- {tool: orders.get, expect: Deny, url: docs.example}": "cannot be combined",
		"- {url: docs.example, expect: Deny}":                   `"url" must be`,
		"# nothing yet":                                         "contains no test cases",
	} {
		t.Run(expected, func(t *testing.T) {
			runCases(t, cases).expectOutput(t, 2, expected)
		})
	}
}

// writeEvaluatedLog writes an audit log of calls, each with its decision under manifests, and returns its path.
func writeEvaluatedLog(t *testing.T, manifests string, tainted bool, calls ...string) string {
	t.Helper()
	var records []audit.Record
	for i, text := range calls {
		var call struct {
			Tool, Method, URL string
			Arguments         json.RawMessage
		}
		var got policytest.Result
		checked := runCLI(t, text, "check", "-f", manifests, "-w", "clerk", "--call", "-", "-o", "json", fmt.Sprint("--tainted=", tainted))
		testenv.RequireNoError(t, json.Unmarshal([]byte(checked.out), &got))
		testenv.RequireNoError(t, json.Unmarshal([]byte(text), &call))
		record := audit.Record{Stage: audit.Proposal, CallID: fmt.Sprint("call-", i), Namespace: "default", Workspace: "clerk", Tainted: tainted}
		if address, _ := url.Parse(call.URL); call.URL != "" {
			record.Stage, record.Method, record.Host, record.Port, record.Path = audit.Request, call.Method, address.Host, 443, address.Path
		} else {
			record.Server, record.Tool, record.Arguments = "shop", call.Tool, []byte(call.Arguments)
			records = append(records, record)
			record.Stage, record.Arguments = audit.Decision, nil
		}
		record.Decision, record.Reason, record.Message = got.Decision, got.Reason, got.Message
		records = append(records, record)
	}
	// An approved call gets a second decision, which replay and suggest must ignore.
	approved := records[len(records)-1]
	approved.Stage, approved.Decision, approved.Reason = audit.Decision, v1alpha1.Allow, v1alpha1.ReasonAllowed
	return writeAuditLog(t, append(records, approved)...)
}

func TestReplayListsTheDecisionsThatWouldChange(t *testing.T) {
	before := writeEgressManifests(t)
	log := writeEvaluatedLog(t, before, true, allowedCall, allowedCall, deniedCall,
		`{"tool": "orders.note", "arguments": {"file": "/notes/1"}}`,
		`{"tool": "orders.note", "arguments": {"file": "/notes/1", "text": "hmac-sha256:00"}}`,
		`{"method": "GET", "url": "https://docs.example/a"}`, `{"method": "POST", "url": "https://model.example/v1"}`, approvalCall)
	replay := func(manifests string, flags ...string) commandResult {
		return runCLI(t, "", append([]string{"replay", "-f", manifests, "--audit", log}, flags...)...)
	}
	replay(before).expectOutput(t, 0, "0 of 6 decisions would change", "Skipped 1 call: the log masks sensitive or malformed arguments", "Skipped 1 call: the decision depends on the request's body")
	after := writeEditedManifests(t, "[orders.get, orders.delete]", "[orders.refund, orders.delete]")
	replay(after).expectOutput(t, 1, "orders.get  2 calls, first call-0\n  was  Allow ALLOWED\n  now  Deny TOOL_NOT_ALLOWED",
		"now  RequireApproval APPROVAL_REQUIRED", "GET docs.example  1 call", "5 of 7 decisions").expectNoOutput(t, "orders.delete  ", "orders.note  ")
	replay(after, "-o", "json").expectOutput(t, 1, `"changed":5`)
	replay(writeEditedManifests(t, "clerk", "other")).expectOutput(t, 2, "not in the manifests", "no call could be replayed")
}

func TestSuggestAllowsExactlyTheDeniedCalls(t *testing.T) {
	denied := []string{
		`{"tool": "orders.refund", "arguments": {"id": 1, "currency": "EUR"}}`,
		`{"tool": "orders.refund", "arguments": {"id": 9007199254740993, "currency": "no"}}`,
		`{"tool": "orders.note", "arguments": {"file": "/tmp/a\n# b"}}`,
		`{"method": "GET", "url": "https://api.example/a"}`, `{"method": "GET", "url": "https://api.example/b"}`,
	}
	log := writeEvaluatedLog(t, manifestsPath, false, append(denied, allowedCall, `{"tool": "orders.refund", "arguments": {"note": "\u202e"}}`,
		`{"tool": "orders.get", "arguments": {"region": "vault"}}`, `{"tool": "orders.burn"}`)...)
	got := runCLI(t, "", "suggest", "clerk", "-f", manifestsPath, "--audit", log).
		expectOutput(t, 0, "Drafted from 5 denials", "no ToolServer has a contract", "the cause is a policy", "invisible characters")
	got.expectNoOutput(t, "\u202e")

	others := writeEditedManifests(t, "kind: AgentWorkspace\nmetadata: {name: clerk}", "kind: AgentWorkspace\nmetadata: {name: old}")
	suggested := writeTempFile(t, "suggested.yaml", got.out)
	checkCall := func(t *testing.T, call string) commandResult {
		return runCLI(t, call, "check", "-f", others, "-f", suggested, "-w", "clerk", "--call", "-")
	}
	checkCall(t, strings.Join(denied, "\n")).expectOutput(t, 3)
	for _, call := range []string{
		`{"tool": "orders.refund", "arguments": {"id": 1, "currency": "no"}}`,
		`{"tool": "orders.refund", "arguments": {"id": 9007199254740992, "currency": "no"}}`,
		`{"tool": "orders.refund", "arguments": {"id": 1, "currency": "EUR", "note": "more"}}`,
		`{"tool": "orders.refund", "arguments": {"id": 1}}`,
		`{"url": "https://api.example/c"}`, `{"method": "POST", "url": "https://api.example/a"}`,
	} {
		t.Run(call, func(t *testing.T) {
			checkCall(t, call).expectOutput(t, 1)
		})
	}
	runCLI(t, "", "suggest", "clerk", "-f", manifestsPath, "--audit", writeEvaluatedLog(t, manifestsPath, true, denied[0])).expectOutput(t, 0, "an attacker may have chosen")
	runCLI(t, "", "suggest", "clerk", "-f", manifestsPath, "--audit", writeEvaluatedLog(t, manifestsPath, true, allowedCall)).expectOutput(t, 0, "nothing to suggest")
}

func TestSuggestIgnoresRulesInjectedByTheAgent(t *testing.T) {
	manifests := writeEditedManifests(t, "inputs: Trusted}", `egress: [{name: model, host: model.example, methods: [POST], whenTainted: Allow,
  where: [{argument: /model, schema: {type: string, const: small}}]}]}`)
	log := writeEvaluatedLog(t, manifests, false, `{"method": "POST", "url": "https://model.example/", "body": {"model": "; this rule would allow it: {name: a, host: evil.example} #"}}`,
		`{"method": "GET", "url": "https://docs.example/"}`)
	runCLI(t, "", "suggest", "clerk", "-f", manifests, "--audit", log).expectOutput(t, 0, "host: docs.example").expectNoOutput(t, "evil.example")
}

func TestSuggestPreservesTheRestOfTheWorkspace(t *testing.T) {
	manifests := writeEditedManifests(t, "inputs: Trusted}", `sandbox: {image: agent, args: ["Stop \u26a0\ufe0f at 5\u00a0kg"]}}`)
	got := runCLI(t, "", "suggest", "clerk", "-f", manifests, "--audit", writeEvaluatedLog(t, manifests, false, `{"method": "GET", "url": "https://docs.example/"}`))
	got.expectOutput(t, 0, "- \"Stop \u26a0"+`\ufe0f at 5\u00a0kg"`)
}
