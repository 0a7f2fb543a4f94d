package decision

import (
	"context"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"sallyport.dev/sallyport/api/v1alpha1"
)

func newEgressWorkspace(t rapid.TB, rules string) *Workspace {
	t.Helper()
	object := &v1alpha1.AgentWorkspace{}
	object.Name, object.Spec.Inputs = "coder", v1alpha1.Trusted
	if err := yaml.UnmarshalStrict([]byte("["+rules+"]"), &object.Spec.Egress); err != nil {
		t.Fatal(err)
	}
	return NewWorkspace(object, nil)
}

func decideEgress(w *Workspace, request EgressRequest) Result {
	return Decide(context.Background(), &Input{State: State{Workspace: w}, Requester: Requester{MayInvoke: true}, Request: &request})
}

func newHTTPSGet(host, path string) EgressRequest {
	return EgressRequest{To: Destination{Host: host, Port: 443, TLS: true}, Method: "GET", Path: path}
}

func TestSuggestedRuleAllowsTheDeniedRequest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		request := EgressRequest{
			To: Destination{
				Host: rapid.SampledFrom([]string{"a.example", "198.51.100.1", "2001:db8::1", "no"}).Draw(t, "host"),
				Port: rapid.SampledFrom([]int{80, 443, 8443}).Draw(t, "port"), TLS: rapid.Bool().Draw(t, "tls"),
			},
			Method:    rapid.SampledFrom([]string{"GET", "HEAD", "POST", "DELETE"}).Draw(t, "method"),
			Path:      rapid.StringMatching(`(/([a-z*@:,']|%2F|%20){1,3}){1,3}(\.git)?(/|/info/refs|/git-upload-pack|/git-receive-pack)?`).Draw(t, "path"),
			Query:     rapid.SampledFrom([]string{"", "service=git-upload-pack", "service=git-receive-pack"}).Draw(t, "query"),
			WebSocket: rapid.Bool().Draw(t, "webSocket"),
			Push:      &Push{Updates: []RefUpdate{{Ref: "refs/heads/agent/fix", Create: true}}},
		}
		denial := decideEgress(newEgressWorkspace(t, ""), request)
		_, rule, offered := strings.Cut(denial.Message, "this rule would allow it: ")
		if !offered || denial.Reason != v1alpha1.ReasonEgressNotAllowed {
			t.Fatalf("got %s", denial)
		}
		workspace := newEgressWorkspace(t, rule)
		if !reflect.DeepEqual(denial.Egress.SuggestedRule, &workspace.Profile.Egress[0]) {
			t.Fatalf("SuggestedRule is %+v, but the message has %s", denial.Egress.SuggestedRule, rule)
		}
		if result := decideEgress(workspace, request); result.IsDenied() {
			t.Fatalf("%s gives %s", rule, result)
		}
	})
}

func TestClosestEgressRuleIsTheOneUsed(t *testing.T) {
	w := newEgressWorkspace(t, `{name: a-wide, host: "*.example"}, {name: b-narrow, host: "*.docs.example"}, {name: c-host, host: en.docs.example},
 {name: d-prefix, host: en.docs.example, paths: [{prefix: /v1}]}, {name: e-exact, host: en.docs.example, paths: [{exact: /v1}]}`)
	for url, expected := range map[string]string{
		"x.y.example/": "a-wide", "docs.example/": "a-wide", "de.docs.example/v1": "b-narrow",
		"en.docs.example/v10": "c-host", "en.docs.example/v1/": "d-prefix", "en.docs.example/v1": "e-exact",
	} {
		t.Run(url, func(t *testing.T) {
			host, path, _ := strings.Cut(url, "/")
			if result := decideEgress(w, newHTTPSGet(host, "/"+path)); result.IsDenied() || result.Egress.Rule.Name != expected {
				t.Errorf("%s gives %s; expected rule %s", url, result, expected)
			}
		})
	}
	for _, host := range []string{"example", "badexample", "a.example.org"} {
		t.Run(host, func(t *testing.T) {
			if result := decideEgress(w, newHTTPSGet(host, "/")); !result.IsDenied() {
				t.Errorf("%s gives %s", host, result)
			}
		})
	}
}

func TestOnlyGitAndExactHostReadsAreAllowedWhenTaintedByDefault(t *testing.T) {
	request := newHTTPSGet("a.example", "/repo/info/refs")
	request.Query = "service=git-upload-pack"
	for rule, isAllowedWhenTainted := range map[string]bool{
		`host: a.example`: true, `host: a.example, git: {repository: repo}`: true, `host: "*.example", whenTainted: Allow`: true,
		`host: a.example, methods: [GET, POST], effect: Read`: true,
		`host: "*.example"`: false, `host: a.example, methods: [GET, POST]`: false, `host: a.example, webSocket: true`: false,
		`host: a.example, effect: Write`: false, `host: a.example, whenTainted: Deny`: false,
	} {
		t.Run(rule, func(t *testing.T) {
			w := newEgressWorkspace(t, "{name: r, "+rule+"}")
			untainted := decideEgress(w, request)
			w.TaintedBy = "a page"
			if tainted := decideEgress(w, request); untainted.IsDenied() || untainted.DependsOnTaint == isAllowedWhenTainted || tainted.IsDenied() == isAllowedWhenTainted {
				t.Errorf("{%s} gives %+v, and then %s", rule, untainted, tainted)
			}
		})
	}
}

func TestInvalidEgressRuleIsNamedAndAllowsNothing(t *testing.T) {
	const validRule = "{name: valid, host: a.example}"
	if result := decideEgress(newEgressWorkspace(t, validRule), newHTTPSGet("a.example", "/")); result.IsDenied() {
		t.Fatal(result)
	}
	for rule, at := range map[string]string{
		`host: "https://b.example"`: "host", `host: "b.example:443"`: "host", `host: "*"`: "host", `host: "*.0.0.1"`: "host", `host: "b.*.example"`: "host",
		`host: b.example, paths: [{prefix: v1}]`:                        "paths[0]",
		`host: b.example, paths: [{prefix: /v1/*}]`:                     "paths[0]",
		`host: b.example, paths: [{exact: "/v1?beta=true"}]`:            "paths[0]",
		`host: b.example, git: {repository: "https://b.example/a/b"}`:   "git.repository",
		`host: b.example, git: {repository: /}`:                         "git.repository",
		`host: b.example, git: {repository: a, pushRefs: ["agent/**"]}`: "git.pushRefs[0]",
		`host: b.example, where: [{argument: tools, absent: true}]`:     "where[0].argument",
		`host: A.example, tls: Passthrough`:                             "tls",
	} {
		t.Run(rule, func(t *testing.T) {
			w := newEgressWorkspace(t, validRule+", {name: bad, "+rule+"}")
			if errs := ValidateEgress(w.Profile.Egress); len(errs) != 1 || errs[0].Field != "spec.egress[1]."+at {
				t.Errorf("{%s} gives %v", rule, errs)
			}
			if result := decideEgress(w, newHTTPSGet("a.example", "/")); !result.IsDenied() {
				t.Errorf("with the invalid rule {%s}, got %s, expected a denial", rule, result)
			}
		})
	}
}

func TestEgressRulesAreCompiledAgainOnlyWhenTheyChange(t *testing.T) {
	first := newEgressWorkspace(t, "{name: r, host: a.example}")
	same := newEgressWorkspace(t, "{name: r, host: a.example}").ReuseCompiledEgress(first)
	changed := newEgressWorkspace(t, "{name: r, host: b.example}").ReuseCompiledEgress(first)
	if same.egress().rules[0] != first.egress().rules[0] || changed.egress().rules[0].host != "b.example" {
		t.Error("expected the unchanged rules to be reused and the changed rules to be recompiled")
	}
}
