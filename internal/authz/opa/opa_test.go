package opa

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"sallyport.dev/sallyport/api/v1alpha1"
)

func compileRego(rules string) *Policy {
	return New(&v1alpha1.AgentPolicy{Spec: v1alpha1.AgentPolicySpec{Rego: "package sallyport\n" + rules}})
}

var (
	evaluationTime = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	sampleInput    = map[string]any{"call": map[string]any{"arguments": map[string]any{"amount": json.Number("9007199254740993"), "pin": "hunter2"}}}
)

// evaluateToString returns the findings, or the error, as text.
func evaluateToString(t *testing.T, p *Policy) string {
	findings, err := p.EvaluateInput(t.Context(), evaluationTime, sampleInput, nil)
	if err != nil {
		return "error: " + err.Error()
	}
	return fmt.Sprint(findings)
}

func TestEmbeddedPolicyReturnsFindingsOrAnError(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		rules    string
		expected string
	}{
		"no match":          {`deny contains "no" if input.call.arguments.amount < 1`, "{[] []}"},
		"large integer":     {`deny contains "exact" if input.call.arguments.amount > 9007199254740992`, "{[exact] []}"},
		"both rules":        {"deny contains {\"why\": 1}\nrequire_approval contains \"ask\"", `{[{"why":1}] [ask]}`},
		"current time":      {`deny contains "lunch" if time.clock(time.now_ns())[0] == 12`, "{[lunch] []}"},
		"builtin error":     {`deny contains "no" if to_number(input.call.arguments.pin) > 1`, "error: line 2: eval_builtin_error"},
		"deep nesting":      {"deny contains " + strings.Repeat("(", 90) + `"deep"` + strings.Repeat(")", 90), "{[deep] []}"},
		"timeout":           {"n := numbers.range(1, 5000)\ndeny contains 1 if n[_] + n[_] + n[_] < 0", "error: the evaluation timed out after 2s"},
		"conflicting rules": {"x := 1 if input.call\nx := 2 if input.call\ndeny contains \"no\" if x == 3", "error: line 3: eval_conflict_error"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := evaluateToString(t, compileRego(c.rules)); got != c.expected {
				t.Errorf("got %s, expected %s", got, c.expected)
			}
		})
	}
}

func TestInputBehavesAsAnyObject(t *testing.T) {
	const whole = `{"amount": 9007199254740993, "pin": "hunter2"}`
	for _, condition := range []string{
		"a == " + whole, whole + " == a", "a in {" + whole + "}", "{a} == {" + whole + "}", "input.call.arguments == " + whole,
		`a != {}`, `count(a) == 2`, `"hunter2" in a`, `a[_] == "hunter2"`, `object.keys(a) == {"amount", "pin"}`, `is_object(a)`,
		`object.get(input, ["call", "arguments", "pin"], "") == "hunter2"`, `object.union(a, {"b": 1}).b == 1`,
		`contains(json.marshal(input), "hunter2")`, `contains(sprintf("%v", [a]), "hunter2")`, `walk(input, [_, "hunter2"])`,
		`object.subset(a, {"pin": "hunter2"})`, `json.remove(a, ["amount"]) == {"pin": "hunter2"}`, `every v in a { v != 1 }`,
		`input.call.arguments.pin == "x" with input.call.arguments.pin as "x"`,
		`input.call.arguments.pin == "x" with input.call.arguments.pin as "x"; input.call.arguments.pin == "hunter2"`,
		`json.filter({"a": a}, ["a/pin"]) == {"a": {"pin": "hunter2"}}`,
	} {
		t.Run(condition, func(t *testing.T) {
			if got := evaluateToString(t, compileRego("a := input.call.arguments\ndeny contains \"matched\" if { "+condition+" }")); got != "{[matched] []}" {
				t.Errorf("got %s, expected a match", got)
			}
		})
	}
}

func TestInvalidRegoIsRejectedWithItsLine(t *testing.T) {
	for name, c := range map[string]struct {
		rules    string
		expected string
	}{
		"syntax error":        {"\ndeny contains if {", "line 3:"},
		"Rego v0 syntax":      {`deny[msg] { msg := "old syntax" }`, "line 2:"},
		"no decision rule":    {`denied contains "no"`, "neither deny nor require_approval"},
		"deny is not a set":   {`deny if input.call`, "line 2: deny must be a set of messages"},
		"unknown input field": {`deny contains "no" if input.call.argument.env == "prod"`, "line 2: undefined ref: input.call.argument.env"},
		"http.send":           {`deny contains "no" if http.send({"url": "x"})`, "line 2: undefined function http.send"},
		"DNS lookup":          {`deny contains "no" if net.lookup_ip_addr("x")`, "undefined function"},
		"nested brackets":     {"deny contains " + strings.Repeat("[", 100_000), "line 2: the module is nested more than"},
		"nested parentheses":  {"deny contains " + strings.Repeat("(", 150) + "1" + strings.Repeat(")", 150), "line 2: the module is nested more than"},
		"opa.runtime":         {`deny contains "no" if opa.runtime()`, "undefined function"},
		"json.match_schema":   {`deny contains "no" if json.match_schema({}, {"$ref": ""})`, "undefined function"},
	} {
		t.Run(name, func(t *testing.T) {
			p := compileRego(c.rules)
			if errs := p.Validate(); len(errs) != 1 || !strings.HasPrefix(errs[0].Error(), "spec.rego") || !strings.Contains(errs[0].Error(), c.expected) {
				t.Errorf("got %v, expected %q", errs, c.expected)
			}
			if got := evaluateToString(t, p); !strings.HasPrefix(got, "error: ") {
				t.Errorf("the policy did not compile, but evaluates to %s", got)
			}
		})
	}
}

func TestReadsTaintDetectsEveryFormOfReference(t *testing.T) {
	for name, c := range map[string]struct {
		rules    string
		expected bool
	}{
		"other fields":     {`deny contains "x" if input.call.tool == input.workspace.name`, false},
		"direct reference": {`deny contains "x" if input.workspace.tainted`, true},
		"variable":         {`deny contains "x" if { w := input.workspace; w.tainted }`, true},
		"iteration":        {`deny contains "x" if input.workspace[_] == true`, true},
		"object.get":       {`deny contains "x" if object.get(input, ["workspace", "tainted"], 0)`, true},
		"import":           {"import input.workspace as w\ndeny contains \"x\" if w.tainted", true},
		"else branch":      {"f := 1 if false else := input[\"workspace\"].tainted\ndeny contains \"x\" if f", true},
	} {
		t.Run(name, func(t *testing.T) {
			if p := compileRego(c.rules); p.Validate() != nil || p.ReadsTaint() != c.expected {
				t.Errorf("ReadsTaint is %t (%v)", p.ReadsTaint(), p.Validate())
			}
		})
	}
}

func TestRemotePolicyAcceptsOnlyAWellFormedResponse(t *testing.T) {
	t.Parallel()
	var status int
	var body string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requestBody, _ := io.ReadAll(r.Body); !strings.Contains(string(requestBody), `"amount":9007199254740993`) || r.URL.Query().Get("strict-builtin-errors") != "true" {
			t.Errorf("the server received the request %s with %s", r.URL, requestBody)
		}
		if body == "hang" {
			<-r.Context().Done()
			return
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	defer server.Close()
	p := New(&v1alpha1.AgentPolicy{Spec: v1alpha1.AgentPolicySpec{Remote: &v1alpha1.RemotePolicy{URL: server.URL + "/v1/data/sallyport?token=hunter2"}}})
	for name, c := range map[string]struct {
		status         int
		body, expected string
	}{
		"no findings":             {200, `{"result":{"deny":[]}}`, "{[] []}"},
		"findings":                {200, `{"result":{"deny":["b","a"],"require_approval":["c"]}}`, "{[a b] [c]}"},
		"no result":               {200, `{}`, "error: the result is undefined"},
		"no decision rule":        {200, `{"result":{"allow":true}}`, "error: the result is undefined"},
		"result is not an object": {200, `{"result":true}`, "error: the result is undefined"},
		"deny is null":            {200, `{"result":{"deny":null}}`, "error: the rule deny is not a set"},
		"duplicate key":           {200, `{"result":{"deny":["no"],"deny":[]}}`, "error: the OPA server's response is not JSON"},
		"not JSON":                {200, `<html>`, "error: the OPA server's response is not JSON"},
		"oversized":               {200, `{"result":{"deny":[]}}` + strings.Repeat(" ", maxResponseBytes), "error: http: request body too large"},
		"server error":            {500, `{"result":{"deny":[]}}`, "error: the OPA server responded with status 500"},
		"redirect":                {307, ``, "error: the OPA server responded with status 307"},
		"timeout":                 {200, "hang", "error: the evaluation timed out after 2s"},
	} {
		t.Run(name, func(t *testing.T) {
			status, body = c.status, c.body
			if got := evaluateToString(t, p); !strings.HasPrefix(got, c.expected) || strings.Contains(got, "hunter2") {
				t.Errorf("got %s, expected %s", got, c.expected)
			}
		})
	}
}
