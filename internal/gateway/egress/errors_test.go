package egress

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"sallyport.dev/sallyport/internal/audit"
)

func TestAuditRecordShowsThatTheAgentDisconnected(t *testing.T) {
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	r := newFixture(t, credentialRules, func(_ http.ResponseWriter, request *http.Request) {
		disconnect()
		<-request.Context().Done()
	})
	if response, err := r.client.Do(r.newRequest("GET", apiURL, nil).WithContext(ctx)); err == nil {
		response.Body.Close()
		t.Fatalf("got %s, expected no response", response.Status)
	}
	r.waitUntil("the outcome is recorded", func() bool { return len(r.listAuditRecords(audit.Execution)) > 0 })
	if message := r.listAuditRecords(audit.Execution)[0].Message; !strings.Contains(message, "the agent disconnected") {
		t.Errorf("recorded %q, expected the agent's disconnection", message)
	}
}
