package egress

import (
	"io"
	"net/http"
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
)

// assertRetryable checks that the gateway denies a request with statusCode and the Retry-After header retryAfter.
func (r *fixture) assertRetryable(statusCode int, reason v1alpha1.Reason, retryAfter string, send func() testResponse, expectedTexts ...string) {
	r.Helper()
	if got := r.assertDeniedWithStatus(statusCode, reason, send, expectedTexts...).header.Get("Retry-After"); got != retryAfter {
		r.Errorf("Retry-After is %q, expected %q", got, retryAfter)
	}
}

func TestRateLimitReturns429WithRetryAfter(t *testing.T) {
	for name, rule := range map[string]string{
		"inspected":   `tls: Terminate`,
		"passthrough": `tls: Passthrough, whenTainted: Deny`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, `egress: [{name: docs, host: docs.outside.test, content: Trusted, limits: {callsPerMinute: 1}, `+rule+`}]`, nil)
			r.assertAllowed(r.sendRequest("GET", docsURL, "", "Connection", "close"))
			r.assertRetryable(http.StatusTooManyRequests, v1alpha1.ReasonLimitExceeded, "60", r.newSender("GET", docsURL, ""))
		})
	}
}

func TestRateLimitTakesPrecedenceOverAnotherRulesMaxWrites(t *testing.T) {
	r := newFixture(t, `egress:
- {name: a, host: hook.outside.test, methods: [POST], content: Trusted, whenTainted: Deny, limits: {maxWrites: 0}}
- {name: b, host: hook.outside.test, methods: [POST], content: Trusted, whenTainted: Deny, limits: {callsPerMinute: 1}}`, nil)
	r.assertAllowed(r.sendRequest("POST", hookURL, "x"))
	r.assertRetryable(http.StatusTooManyRequests, v1alpha1.ReasonLimitExceeded, "60", r.newSender("POST", hookURL, "x"))
}

func TestExhaustedMaxWritesIsNotRetryable(t *testing.T) {
	r := newFixture(t, `egress: [{name: hook, host: hook.outside.test, methods: [POST], content: Trusted, whenTainted: Deny,
  limits: {maxWrites: 1, callsPerMinute: 1}}]`, nil)
	r.assertAllowed(r.sendRequest("POST", hookURL, "x"))
	r.assertDenied(v1alpha1.ReasonLimitExceeded, r.newSender("POST", hookURL, "x"), "maxWrites")
}

func TestOutageReturns503WithRetryAfter(t *testing.T) {
	const rules = `egress:
- {name: hook, host: hook.outside.test, methods: [POST], content: Trusted, whenTainted: Deny, limits: {maxWrites: 9}}
- {name: pinned, host: pinned.outside.test, tls: Passthrough, content: Trusted, whenTainted: Deny, limits: {maxWrites: 9}}`
	for name, c := range map[string]struct {
		injectFault func(*fixture)
		reason      v1alpha1.Reason
	}{
		"stale watches":     {func(r *fixture) { r.watchesStale.Store(true) }, v1alpha1.ReasonPolicyUnavailable},
		"read-only API":     {func(r *fixture) { r.readOnlyAPI.Store(true) }, v1alpha1.ReasonPolicyUnavailable},
		"audit volume full": {func(r *fixture) { r.diskFull.Store(true) }, v1alpha1.ReasonAuditUnavailable},
	} {
		for kind, url := range map[string]string{"inspected": hookURL, "passthrough": pinnedURL} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				r := newFixture(t, rules, nil)
				r.assertAllowed(r.sendRequest("POST", url, "x", "Connection", "close"))
				c.injectFault(r)
				r.assertRetryable(http.StatusServiceUnavailable, c.reason, "5", r.newSender("POST", url, "x"))
			})
		}
	}
}

func TestOutageAfterSendingIsRetryableOnlyForARead(t *testing.T) {
	for effect, expectedStatus := range map[string]int{"Read": http.StatusServiceUnavailable, "Write": http.StatusForbidden} {
		t.Run(effect, func(t *testing.T) {
			t.Parallel()
			received := make(chan struct{})
			r := newFixture(t, `egress: [{name: hook, host: hook.outside.test, methods: [POST], content: Trusted, whenTainted: Allow, effect: `+effect+`}]`,
				func(_ http.ResponseWriter, request *http.Request) {
					_, _ = io.Copy(io.Discard, request.Body)
					close(received)
					<-request.Context().Done()
				})
			go func() { <-received; r.watchesStale.Store(true) }()
			got := r.sendRequest("POST", hookURL, "x")
			if got.status != expectedStatus || (got.header.Get("Retry-After") != "") != (effect == "Read") {
				t.Errorf("got %+v, expected status %d", got, expectedStatus)
			}
			if record := r.listAuditRecords(audit.Execution)[0]; record.Decision != v1alpha1.Deny || record.Reason != v1alpha1.ReasonPolicyUnavailable {
				t.Errorf("recorded %+v", record)
			}
		})
	}
}
