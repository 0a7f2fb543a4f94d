package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"sallyport.dev/sallyport/test/testenv"
)

const (
	allowedCall  = `{"tool": "orders.get", "arguments": {"id": 1}}` + "\n"
	approvalCall = `{"tool": "orders.delete", "arguments": {"dry_run": false}}` + "\n"
	deniedCall   = `{"tool": "orders.refund"}` + "\n"
)

func runCheckCommand(t *testing.T, calls string, flags ...string) commandResult {
	t.Helper()
	return runCLI(t, calls, append([]string{"check", "-f", manifestsPath, "--workspace", "clerk", "--call", "-"}, flags...)...)
}

func TestCheckPrintsOneDecisionPerLine(t *testing.T) {
	t.Setenv("KUBECONFIG", writeTempFile(t, "kubeconfig", "unreadable: {"))
	cases := [][2]string{
		{allowedCall, "Allow ALLOWED"},
		{approvalCall, "RequireApproval APPROVAL_REQUIRED"},
		{deniedCall, "Deny TOOL_NOT_ALLOWED"},
		{`{"tool": "nowhere"}`, "Deny TOOL_NOT_ALLOWED"},
		{`{"server": "other", "tool": "orders.get"}`, "Deny TOOL_NOT_ALLOWED"},
		{`{"server": "default/shop", "tool": "orders.get", "arguments": null}`, "Allow ALLOWED"},
		{`{"tool": "orders.get", "arguments": {"id": 1, "id": 2}}`, "Deny UNEXPECTED_ARGUMENTS"},
		{`{"tool": "orders.get", "arguments": {"id": 123456789012345678901234567890}}`, "Deny INVALID_ARGUMENT_VALUE"},
		{"{\"tool\": \"orders.get\", \"arguments\": {\"region\": \"\xff\"}}", "Deny INVALID_ARGUMENT_VALUE"},
		{`{"tool": "orders.get", "arguments": {"region": "vault"}}`, "Deny POLICY_DENIED"},
		{"{\r\n\"tool\": \"orders.note\",\r\n\"arguments\": {\"file\": \"/etc/passwd\"}}", "Deny ARGUMENT_NOT_ALLOWED"},
	}
	calls := "\ufeff"
	for _, c := range cases {
		calls += c[0]
	}
	lines := strings.Split(strings.TrimSpace(runCheckCommand(t, calls, "-o", "json").expectOutput(t, 1).out), "\n")
	if len(lines) != len(cases) {
		t.Fatalf("%d lines for %d calls", len(lines), len(cases))
	}
	for i, line := range lines {
		t.Run(fmt.Sprint(i+1, " ", cases[i][1]), func(t *testing.T) {
			var got map[string]string
			testenv.RequireNoError(t, json.Unmarshal([]byte(line), &got))
			if got["decision"]+" "+got["reason"] != cases[i][1] || got["message"] == "" || len(got) != 3 {
				t.Errorf("%s: got %s, expected %s", cases[i][0], line, cases[i][1])
			}
		})
	}
}

func TestCheckExitStatus(t *testing.T) {
	runCheckCommand(t, allowedCall).expectOutput(t, 0, "Allow").expectNoOutput(t, "\x1b")
	runCheckCommand(t, approvalCall+allowedCall).expectOutput(t, 3)
	runCheckCommand(t, approvalCall+deniedCall+approvalCall).expectOutput(t, 1)
	runCheckCommand(t, "["+allowedCall+","+approvalCall+"]", "-o", "yaml").expectOutput(t, 3, "---\ndecision: RequireApproval\n")
	runCheckCommand(t, allowedCall, "-o", "xml").expectOutput(t, 2, "must be json or yaml")
	runCheckCommand(t, allowedCall, "-f", "-").expectOutput(t, 2, "only one input")
	runCheckCommand(t, allowedCall, "--workspace", "nobody").expectOutput(t, 1, "WORKSPACE_NOT_READY")
	runCLI(t, "", "check", "-f", manifestsPath).expectOutput(t, 0, "valid")
	runCLI(t, "", "check", "-f", manifestsPath, "--workspace", "clerk").expectOutput(t, 2, "--call")
	runCLI(t, "", "check", "-f", writeEditedManifests(t, "effect: Read", "effect: Reed")).expectOutput(t, 2, "shop.yaml:1: ToolServer shop: spec.tools[0].effect")
}

func TestCheckTaintedFlagTaintsTheWorkspace(t *testing.T) {
	note := `{"tool": "orders.note", "arguments": {"file": "/notes/1"}}`
	runCheckCommand(t, note).expectOutput(t, 0)
	runCheckCommand(t, note, "--tainted").expectOutput(t, 3, "UNTRUSTED_CONTENT")
}

func TestCheckNamesTheLineOfAnInvalidCall(t *testing.T) {
	for call, expected := range map[string]string{
		`{"tool": "orders.get", "args": {}}`:      `unknown field "args"`,
		`{"tool": "orders.get", "tool": "other"}`: `duplicate field "tool"`,
		`{"tool": 7}`:       `"tool" has a value of the wrong type`,
		`{"arguments": {}}`: `the call has no "tool"`,
		`"orders.get"`:      "a call is an object",
		`{"tool": "orders.get", "arguments": {,}}`: "invalid JSON",
		`{"tool": "orders.get"`:                    "invalid JSON",
		`[{"tool": "orders.get"}`:                  "invalid JSON",
	} {
		t.Run(call, func(t *testing.T) {
			runCheckCommand(t, allowedCall+"\n"+call).expectOutput(t, 2, "standard input:3: "+expected).expectNoOutput(t, "ALLOWED")
		})
	}
	runCheckCommand(t, " \n").expectOutput(t, 2, "contains no calls")
}

func TestCheckRejectsAmbiguousWorkspaceOrServer(t *testing.T) {
	writeInNamespace := func(namespace string) string {
		return writeEditedManifests(t, "metadata: {name: clerk", "metadata: {namespace: "+namespace+", name: clerk", "metadata: {name: shop", "metadata: {namespace: "+namespace+", name: shop", "regions", namespace)
	}
	args := []string{"check", "-w", "clerk", "--call", "-", "-f", writeInNamespace("east")}
	runCLI(t, allowedCall, args...).expectOutput(t, 0)
	args = append(args, "-f", writeInNamespace("west"))
	runCLI(t, allowedCall, args...).expectOutput(t, 2, "choose one with -n")
	runCLI(t, allowedCall, append(args, "-n", "west")...).expectOutput(t, 0)

	second := writeTempFile(t, "second.yaml", `{apiVersion: sallyport.dev/v1alpha1, kind: ToolServer, metadata: {name: second},
  spec: {mcp: {url: "https://second.example"}, tools: [{name: orders.get, inputSchema: {type: object}}]}}`)
	runCheckCommand(t, allowedCall, "-f", second).expectOutput(t, 2, "both have the tool")
	runCheckCommand(t, `{"server": "shop", "tool": "orders.get"}`, "-f", second).expectOutput(t, 0)
}

func TestCheckEvaluatesObjectPolicies(t *testing.T) {
	policy := writeTempFile(t, "policy.yaml", `
apiVersion: sallyport.dev/v1alpha1
kind: AgentPolicy
metadata: {name: trust}
spec:
  appliesTo: [Objects]
  namespaceSelector: {matchLabels: {tier: production}}
  rego: |
    package sallyport
    deny contains "no inputs are trusted here" if input.object.spec.inputs == "Trusted"
---
{apiVersion: v1, kind: Namespace, metadata: {name: live, labels: {tier: production}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: default}}`)
	runCheckCommand(t, allowedCall, "-f", policy).expectOutput(t, 0)
	runCheckCommand(t, allowedCall, "-f", policy, "-n", "live").expectOutput(t, 2, "AgentWorkspace clerk: POLICY_DENIED")
}

func TestCheckWarnsOfARuleForAToolThatDoesNotExist(t *testing.T) {
	runCLI(t, "", "check", "-f", writeEditedManifests(t, "[mail.send]", "[mail.sned]")).expectOutput(t, 0, `warning:`, `"mail.sned"`)
}

func TestUsageErrorsSuggestAFix(t *testing.T) {
	runCLI(t, "", "check", manifestsPath).expectOutput(t, 2, "usage: sallyport check -f PATH")
	runCLI(t, "", "chek").expectOutput(t, 2, "Did you mean this?\n  check")
}
