package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/clitest"
	"sallyport.dev/sallyport/test/testenv"
)

const parityManifests = `
apiVersion: sallyport.dev/v1alpha1
kind: ToolServer
metadata: {name: orders}
spec:
  mcp: {serviceRef: {name: absent, port: 8080}}
  tools:
  - {name: get, effect: Read, content: Trusted, inputSchema: &schema {type: object, properties: {
      id: {type: integer, minimum: 1}, file: {type: string}, to: {}, url: {type: string}, owner: {type: string}, dry_run: {type: boolean}}}}
  - {name: note, effect: Write, inputSchema: *schema}
  - {name: mail, effect: External, inputSchema: *schema}
  - {name: fetch, effect: External, inputSchema: *schema}
  - {name: admin, effect: Privileged, inputSchema: *schema}
  - {name: drop, inputSchema: *schema}
  - {name: old, effect: Read, inputSchema: *schema}
  - {name: capped, effect: Write, inputSchema: *schema}
  - {name: ungranted, effect: Read, inputSchema: *schema}
---
apiVersion: sallyport.dev/v1alpha1
kind: ToolGrant
metadata: {name: orders}
spec:
  workspaces: {names: [untainted, tainted, reader, suspended]}
  serverRef: {name: orders}
  rules:
  - {name: plain, tools: [get, drop]}
  - {name: notes, tools: [note], where: [{argument: /file, pathUnder: [/notes]}]}
  - {name: mail, tools: [mail], approval: {mode: Never}, where: [{argument: /to, emailDomains: [example.com]}]}
  - {name: fetch, tools: [fetch], whenTainted: Deny, where: [{argument: /url, urlHosts: ["*.example.com"]}]}
  - {name: own, tools: [admin], where: [{argument: /owner, equalsSubject: true}, {argument: /id, absent: true}]}
  - {name: capped, tools: [capped], limits: {maxWrites: 0}}
---
apiVersion: sallyport.dev/v1alpha1
kind: ToolGrant
metadata: {name: old}
spec: {workspaces: {names: [untainted, tainted]}, serverRef: {name: orders}, expiresAt: "2020-01-01T00:00:00Z", rules: [{name: old, tools: [old]}]}
---
apiVersion: sallyport.dev/v1alpha1
kind: AgentPolicy
metadata: {name: NAMESPACE}
spec:
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NAMESPACE}}
  appliesTo: [Calls, Objects]
  rego: |
    package sallyport
    deny contains "id 13 is denied" if input.call.arguments.id == 13
    deny contains "the subject must not be root" if input.workspace.subject == "root"
    deny contains "fails" if { input.call.arguments.id == 7; to_number(input.call.tool) }
    require_approval contains "large" if input.call.arguments.id > 100
`

var parityWorkspaces = map[string]string{
	"untainted": "inputs: Trusted", "tainted": "inputs: Untrusted", "reader": "inputs: Trusted, mode: ReadOnly", "suspended": "suspend: true",
}

type parityCall struct{ tool, arguments string }

var parityCalls = []parityCall{
	{"get", `{}`}, {"get", `{"id":1}`}, {"get", `{"id":0}`}, {"get", `{"id":"1"}`}, {"get", `{"id":1.0}`}, {"get", `{"id":7}`}, {"get", `{"id":13}`},
	{"get", `{"id":101}`}, {"get", `{"id":1,"id":2}`}, {"get", `{"ID":1}`}, {"get", `{"other":null}`}, {"get", `[]`},
	{"get", `{"id":9007199254740993}`}, {"get", `{"id":123456789012345678901234567890}`},
	{"note", `{"file":"/notes/a"}`}, {"note", `{"file":"/notes/../etc"}`}, {"note", `{"file":"/notes2"}`}, {"note", `{}`},
	{"mail", `{"to":"bo@example.com"}`}, {"mail", `{"to":["bo@example.com","eve@evil.example"]}`}, {"mail", `{"to":"bo@example.com.evil.example"}`},
	{"fetch", `{"url":"https://a.example.com/x"}`}, {"fetch", `{"url":"https://a.example.com@evil.example"}`},
	{"admin", `{"owner":"ada@example.com"}`}, {"admin", `{"owner":"eve@example.com"}`}, {"admin", `{"owner":"ada@example.com","id":1}`},
	{"drop", `{"id":1}`}, {"drop", `{"id":13}`}, {"old", `{}`}, {"capped", `{}`}, {"ungranted", `{}`}, {"missing", `{}`},
}

// newParityFixture applies parityManifests and parityWorkspaces, and also writes them to file.
func newParityFixture(t *testing.T) (f *testenv.Fixture, file string) {
	t.Helper()
	f = testenv.NewFixture(t)
	manifests := strings.ReplaceAll(parityManifests, "NAMESPACE", f.Namespace)
	for name, spec := range parityWorkspaces {
		manifests += fmt.Sprintf("---\n{apiVersion: sallyport.dev/v1alpha1, kind: AgentWorkspace, metadata: {name: %s}, spec: {subject: ada@example.com, %s}}\n", name, spec)
	}
	t.Cleanup(func() {
		testenv.RequireNoError(t, client.IgnoreNotFound(f.Delete(context.Background(), &v1alpha1.AgentPolicy{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}})))
	})
	f.MustApply(manifests)
	// Admission reads a cache, which has the policy soon after it is applied.
	testenv.WaitUntil(t, func() error {
		if got := decideOnCluster(f, "untainted", parityCall{"get", `{"id":13}`}); got != "Deny POLICY_DENIED" {
			return errors.New(got)
		}
		return nil
	})
	file = filepath.Join(t.TempDir(), "manifests.yaml")
	testenv.RequireNoError(t, os.WriteFile(file, []byte(manifests), 0o600))
	return f, file
}

// decideOnCluster creates a ToolInvocation, and returns "DECISION REASON" from the admission denial or else from the
// status that the executor sets.
func decideOnCluster(f *testenv.Fixture, workspace string, call parityCall) (result string) {
	ctx, cancel := context.WithTimeout(f.T.Context(), testenv.Timeout)
	defer cancel()
	invocation := &v1alpha1.ToolInvocation{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, GenerateName: "call-"},
		Spec: v1alpha1.ToolInvocationSpec{
			WorkspaceRef: v1alpha1.LocalRef{Name: workspace}, ServerRef: v1alpha1.ServerRef{Name: "orders"}, Tool: call.tool, ArgumentsJSON: call.arguments,
		},
	}
	if err := f.Create(ctx, invocation); err != nil {
		_, denial, _ := strings.Cut(err.Error(), "denied the request: ")
		reason, _, _ := strings.Cut(cmp.Or(denial, err.Error()), ":")
		return "Deny " + reason
	}
	err := testenv.PollUntil(ctx, func() error {
		err := f.Get(ctx, client.ObjectKeyFromObject(invocation), invocation)
		switch status := invocation.Status; {
		case status.Phase == "":
			return errors.Join(err, errors.New("the call has no phase"))
		case status.Phase == v1alpha1.PhasePendingApproval:
			result = "RequireApproval " + string(status.Reason)
		case status.Execution != nil:
			result = "Allow ALLOWED"
		default:
			result = "Deny " + string(status.Reason)
		}
		return nil
	})
	if err != nil {
		return err.Error()
	}
	return result
}

func TestCheckAndClusterReturnTheSameDecisions(t *testing.T) {
	t.Parallel()
	f, file := newParityFixture(t)
	var calls strings.Builder
	for _, call := range parityCalls {
		fmt.Fprintf(&calls, `{"tool": %q, "server": "orders", "arguments": %s}`, call.tool, call.arguments)
	}
	resultCounts := map[string]int{}
	for workspace := range parityWorkspaces {
		checked := clitest.NewAdmin(f.Namespace).Run(t.Context(), calls.String(), "check", "-f", file, "-w", workspace, "--call", "-", "-o", "json")
		decoder := json.NewDecoder(strings.NewReader(checked.Stdout))
		liveResults := make([]string, len(parityCalls))
		var requests sync.WaitGroup
		for i, call := range parityCalls {
			requests.Go(func() { liveResults[i] = decideOnCluster(f, workspace, call) })
		}
		requests.Wait()
		for i, call := range parityCalls {
			var offlineResult struct{ Decision, Reason string }
			if err := decoder.Decode(&offlineResult); err != nil {
				t.Fatalf("%v: %s", err, checked.Stderr)
			}
			offline, live := offlineResult.Decision+" "+offlineResult.Reason, liveResults[i]
			resultCounts[live]++
			t.Run(workspace+"/"+call.tool+" "+call.arguments, func(t *testing.T) {
				if offline != live {
					t.Errorf("sallyport check returned %s, and the cluster %s", offline, live)
				}
			})
		}
	}
	if len(resultCounts) < 13 {
		t.Errorf("the table covers fewer than 13 distinct decisions: %v", resultCounts)
	}
	t.Logf("%d calls: %v", len(parityCalls)*len(parityWorkspaces), resultCounts)
}

func TestCheckAndClusterRejectTheSameManifests(t *testing.T) {
	t.Parallel()
	f, file := newParityFixture(t)
	const (
		server = `ToolServer {mcp: {serviceRef: {name: s, port: 80}}, tools: [{name: t, %s}]}`
		grant  = `ToolGrant {workspaces: {names: [w]}, serverRef: {name: orders}, rules: [{name: r, tools: [get], %s}]}`
		policy = `AgentPolicy {namespaceSelector: {matchLabels: {selects: none}}, %s}`
	)
	// A policy that selects namespaces by label needs their labels.
	namespaceManifest := fmt.Sprintf("\n---\n{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", f.Namespace)
	// Both rejections must contain expectedError. If it is empty, both must accept the manifest.
	for _, test := range []struct{ format, fields, expectedError string }{
		{server, "inputSchema: {type: object}", ""},
		{server, "inputSchema: {type: object}, efect: Read", "efect"},
		{server, "inputSchema: {type: object}, effect: read", "spec.tools[0].effect"},
		{server, "inputSchema: {type: object}, timeout: 2h", "at most 1h"},
		{server, "inputSchema: {type: object, properties: {a: {type: text}}}", "spec.tools[0].inputSchema"},
		{server, "inputSchema: {type: object, $ref: 'other.json'}", "spec.tools[0].inputSchema"},
		{server, "inputSchema: {type: object, properties: {a: {}}}, dryRunArgument: dry", "dryRunArgument"},
		{server, "effect: Read", "inputSchema"},
		{grant, "approval: {timeout: 2h}", ""},
		{grant, "approval: {mode: Never}", "needs a where"},
		{grant, "where: [{argument: /a}]", "exactly one of"},
		{grant, "where: [{argument: a, absent: true}]", "JSON Pointer"},
		{grant, "where: [{argument: /a, schema: {pattern: a}}]", "must state a type"},
		{grant, "where: [{argument: /a, pathUnder: [relative]}]", "pathUnder"},
		{grant, "limits: {callsPerMinute: many}", "callsPerMinute"},
		{grant, "limits: {callsPerMinute: 0}", "callsPerMinute"},
		{grant, "limits: {}}, {name: r, tools: [get]", "uplicate"},
		{policy, `rego: "package sallyport\ndeny contains 1 if false"`, ""},
		{policy, `rego: "package sallyport\ndeny {"`, "spec.rego"},
		{policy, `rego: "package sallyport\ndeny contains 1 if http.send({})"`, "http.send"},
		{policy, "appliesTo: [Calls]", "exactly one of rego and remote"},
		{"AgentWorkspace {%s}", "egress: [{name: a, host: a.example}]", ""},
		{"AgentWorkspace {%s}", "egress: [{name: a, host: 'https://a.example'}]", "spec.egress[0].host"},
		{"AgentWorkspace {%s}", "egress: [{name: a, host: a.example, methods: [POST]}]", "state whenTainted"},
		{"AgentWorkspace {%s}", "sandbox: {image: a, hostNetwork: true}", "hostNetwork"},
		{"AgentWorkspace {%s}", "sandbox: {image: a, resources: {requests: {cpu: lots}}}", "cpu"},
		{"AgentWorkspace {%s}", "overrides: {args: [a]}", "overrides needs templateRef"},
		{"AgentWorkspace {%s}", "subject: root", "the subject must not be root"},
		{"WorkspaceTemplate {%s}", "warm: 1", "can be warm"},
	} {
		kind, spec, _ := strings.Cut(fmt.Sprintf(test.format, test.fields), " ")
		t.Run(kind+" "+test.fields, func(t *testing.T) {
			manifest := testenv.FormatManifest(kind, "candidate", spec)
			checked := clitest.NewAdmin(f.Namespace).Run(t.Context(), manifest+namespaceManifest, "check", "-f", file, "-f", "-")
			kubectl := exec.CommandContext(t.Context(), testenv.ResolvePath("bin/kubectl"), append(clitest.NewAdmin(f.Namespace), "apply", "--dry-run=server", "-f", "-")...)
			kubectl.Stdin = strings.NewReader(manifest)
			applied, err := kubectl.CombinedOutput()
			if expected := test.expectedError; (err == nil) != (expected == "") || (checked.ExitCode == 0) != (expected == "") ||
				!strings.Contains(string(applied), expected) || !strings.Contains(checked.Stderr, expected) {
				t.Errorf("expected the error %q\ncheck: %s\nkubectl: %s", expected, checked.Stderr, applied)
			}
		})
	}
}
