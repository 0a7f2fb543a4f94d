package egress

import (
	"io"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/internal/protocol"
)

const denyDeletePolicy = `package sallyport

deny contains "DELETE is not allowed" if input.request.method == "DELETE"`

func TestMethodOverrideInABodyNeverReachesTheUpstream(t *testing.T) {
	const rule = `egress: [{name: api, host: api.outside.test, content: Trusted, whenTainted: Deny, `
	padding := strings.Repeat("x", 1<<20)
	for name, c := range map[string]struct {
		ruleFields, contentType, body string
		hasPolicy, isAllowed          bool
	}{
		"form":            {ruleFields: "methods: [POST]", contentType: "application/x-www-form-urlencoded", body: "FIELD=DELETE"},
		"no content type": {ruleFields: "methods: [POST]", body: "a=" + padding + "&FIELD=DELETE"},
		"JSON":            {ruleFields: "methods: [POST]", contentType: "application/json", body: `{"a":"` + padding + `","FIELD":"DELETE"}`},
		"multipart": {ruleFields: "methods: [POST]", contentType: "multipart/form-data; boundary=b",
			body: "--b\r\nContent-Disposition: form-data; name=a\r\n\r\n" + padding +
				"\r\n--b\r\nContent-Disposition: form-data; name=\"FIELD\"\r\n\r\nDELETE\r\n--b--\r\n"},
		"JSON that a where has read": {ruleFields: "methods: [POST], where: [{argument: /a, absent: true}]", contentType: "text/plain", body: `{"FIELD":"DELETE"}`},
		"every method, and a policy": {ruleFields: "methods: [GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS]", body: "FIELD=DELETE", hasPolicy: true},
		"binary upload":              {ruleFields: "methods: [POST]", contentType: "application/octet-stream", body: "FIELD=DELETE", isAllowed: true},
		"rule with every method":     {ruleFields: "methods: [GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS]", body: "FIELD=DELETE", isAllowed: true},
	} {
		for version, offersHTTP2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
			t.Run(name+"/"+version, func(t *testing.T) {
				r := newFixture(t, rule+c.ruleFields+"}]", func(w http.ResponseWriter, request *http.Request) {
					body, err := io.ReadAll(request.Body)
					if !c.isAllowed && strings.Contains(string(body), "_method") && (err == nil || strings.Contains(string(body), "DELETE")) {
						t.Error("the upstream received the override")
					}
					_, _ = w.Write(body)
				})
				r.client.Transport.(*http.Transport).ForceAttemptHTTP2 = offersHTTP2
				if c.hasPolicy {
					r.store.Put(&v1alpha1.AgentPolicy{ObjectMeta: metav1.ObjectMeta{Name: "no-delete"}, Spec: v1alpha1.AgentPolicySpec{Rego: denyDeletePolicy}})
				}
				var headers []string
				if c.contentType != "" {
					headers = []string{"Content-Type", c.contentType}
				}
				control := strings.Replace(c.body, "FIELD", "method", 1)
				if got := r.sendRequest("POST", apiURL, control, headers...); got.body != control {
					t.Fatalf("the control got %d %.200s", got.status, got.body)
				}
				got := r.sendRequest("POST", apiURL, strings.Replace(c.body, "FIELD", "_method", 1), headers...)
				if c.isAllowed {
					r.assertAllowed(got)
					return
				}
				if got.status != http.StatusForbidden || got.header.Get(protocol.ReasonHeader) != string(notAllowed) || !strings.Contains(got.body, "overrides the method") {
					t.Fatalf("got %d %.200s, expected a denial", got.status, got.body)
				}
				denialCount := 0
				for _, record := range append(r.listAuditRecords(audit.Request), r.listAuditRecords(audit.Execution)...) {
					if record.Reason == notAllowed {
						denialCount++
					}
				}
				if denialCount != 1 {
					t.Errorf("the audit log has %d denials, expected 1", denialCount)
				}
			})
		}
	}
}
