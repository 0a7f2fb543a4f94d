package egress

import (
	"net/http"
	"sync/atomic"
	"testing"
)

func TestOnlyAReadIsReplayedWhenAReusedConnectionCloses(t *testing.T) {
	for name, c := range map[string]struct {
		method, effect                string
		expectedCount, expectedStatus int
	}{
		"GET that is a Read":           {"GET", "Read", 2, http.StatusOK},
		"GET that is a Write":          {"GET", "Write", 1, http.StatusBadGateway},
		"POST with an idempotency key": {"POST", "Write", 1, http.StatusBadGateway},
	} {
		t.Run(name, func(t *testing.T) {
			var receivedCount atomic.Int64
			rules := `egress: [{name: api, host: api.outside.test, content: Trusted, whenTainted: Deny, methods: [GET, POST], effect: ` + c.effect + `}]`
			r := newFixture(t, rules, func(_ http.ResponseWriter, request *http.Request) {
				if request.URL.RawQuery == "close" && receivedCount.Add(1) == 1 {
					panic(http.ErrAbortHandler)
				}
			})
			r.client.Transport.(*http.Transport).ForceAttemptHTTP2 = false
			r.assertAllowed(r.sendRequest(c.method, apiURL, "")) // This leaves an idle connection to the upstream.
			got := r.sendRequest(c.method, apiURL+"?close", "", "Idempotency-Key", "1")
			if count := int(receivedCount.Load()); count != c.expectedCount || got.status != c.expectedStatus {
				t.Errorf("the upstream got %d requests and the agent status %d, expected %d and %d", count, got.status, c.expectedCount, c.expectedStatus)
			}
		})
	}
}
