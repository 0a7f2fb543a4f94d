package egress

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
)

const modelRule = `egress:
- name: model
  host: model.outside.test
  methods: [POST]
  paths: [{exact: /v1/messages}]
  effect: Read
  content: Trusted
  where:
  - {argument: /mcp_servers, absent: true}
  - {argument: /tools, optional: true, schema: {type: array, items: {properties: {type: {const: custom}}}}}
  ` + apiKeyCredential

const modelURL = "https://model.outside.test/v1/messages"

func TestWhereDeniesTheProvidersHostedTools(t *testing.T) {
	r := newFixture(t, modelRule, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	large := `{"messages": [` + strings.Repeat(`{"text": "ok", "id": 18446744073709551617},`, 100_000) + `{}], "tools": []}`
	for _, body := range []string{"", `{"tools": [{"type": "custom"}, {"name": "bash"}]}`, large} {
		r.runSubtest(fmt.Sprintf("%.40s", body), func() {
			got := r.sendRequest("POST", modelURL+"?beta=true", body)
			if r.assertAllowed(got); got.body != body {
				r.Errorf("the body arrived as %.80q", got.body)
			}
		})
	}
	for _, body := range []string{
		`{"tools": [{"type": "web_fetch_20250910"}]}`, `{"mcp_servers": [{"url": "https://attacker.test"}]}`,
		`{"mcp\u005fservers": [1]}`, `{"MCP_Servers": [1]}`, `{"tools": {"type": "web_fetch"}}`, `[{"mcp_servers": [1]}]`,
	} {
		r.runSubtest(fmt.Sprintf("%.40s", body), func() {
			r.assertDenied(v1alpha1.ReasonArgumentNotAllowed, r.newSender("POST", modelURL, body, "Content-Type", "text/plain"), "egress rule model")
		})
	}
	r.assertDenied(v1alpha1.ReasonArgumentNotAllowed, r.newSender("POST", modelURL+"?a=b&mcp_servers%5B0%5D=x", "{}"), "query")
	for _, body := range []string{
		`{"tools": [], "tools": [{"type": "web_fetch"}]}`, `{"tools": [{"type": "custom", "Type": "web_fetch"}]}`,
		`{} {"mcp_servers": [1]}`, "\ufeff{}", `mcp_servers=1`, `{"tools": [` + strings.Repeat("{},", 200_000) + `{}]}`,
	} {
		r.runSubtest(fmt.Sprintf("%.40s", body), func() {
			r.assertDenied(v1alpha1.ReasonInvalidArgumentValue, r.newSender("POST", modelURL, body))
		})
	}
	r.assertDenied(v1alpha1.ReasonInvalidArgumentValue, r.newSender("POST", modelURL, "{}", "Content-Encoding", "br"), "uncompressed")
}

func TestQueryCannotRepeatAPropertyOfAWhereOnTheWholeBody(t *testing.T) {
	r := newFixture(t, `egress: [{name: chat, host: api.outside.test, methods: [POST], content: Trusted, whenTainted: Allow,
  where: [{argument: "", schema: {type: object, required: [channel], properties: {channel: {const: team}}}}]}]`, nil)
	const body = `{"channel": "team"}`
	r.assertAllowed(r.sendRequest("POST", apiURL+"?alt=sse", body))
	r.assertDenied(v1alpha1.ReasonArgumentNotAllowed, r.newSender("POST", apiURL+"?channel=public", body), "query")
}

func TestBodyThatAWhereReadIsDeclaredAsJSON(t *testing.T) {
	r := newFixture(t, modelRule, nil)
	for declared, expected := range map[string]string{
		"application/x-www-form-urlencoded": "application/json", "Application/JSON; charset=utf-7": "application/json",
		"application/merge-patch+json": "application/merge-patch+json",
	} {
		r.runSubtest(declared, func() {
			r.assertAllowed(r.sendRequest("POST", modelURL, `{"a": "&mcp_servers=1&"}`, "Content-Type", declared))
			if got := r.getLastRequest().Header["Content-Type"]; !slices.Equal(got, []string{expected}) {
				r.Errorf("%s arrived as %v", declared, got)
			}
		})
	}
}

func TestBodyTooLargeForAWhereCanStillPassAnotherRule(t *testing.T) {
	const size = 33 << 20
	r := newFixture(t, modelRule, func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, n)
	})
	send := func() testResponse {
		response, err := r.client.Do(r.newRequest("POST", modelURL, io.LimitReader(zeroReader{}, size)))
		r.requireNoError(err)
		defer response.Body.Close()
		return r.readResponse(response)
	}
	r.assertDenied(v1alpha1.ReasonInvalidArgumentValue, send, "32 MiB")
	r.patchWorkspace(func(w *v1alpha1.AgentWorkspace) {
		w.Spec.Egress = append(w.Spec.Egress, v1alpha1.EgressRule{Name: "any", Host: "model.outside.test", Methods: []string{"POST"}, Content: v1alpha1.Trusted})
	})
	if got := send(); got.body != fmt.Sprint(size) || r.getLastRequest().Header.Get("X-Api-Key") != "" {
		t.Errorf("got %+v, with the headers %v", got, r.getLastRequest().Header)
	}
	r.waitUntil("the memory is released", func() bool { return r.tryHoldBodyMemory("workspace", 40<<20) })
}

type zeroReader struct{}

func (zeroReader) Read(p []byte) (int, error) { clear(p); return len(p), nil }
