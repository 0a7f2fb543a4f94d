package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/testenv"
)

func TestStoppingReplicaRespondsOnceMoreOnAnOpenConnection(t *testing.T) {
	f := newFixture(t, "")
	f.addReplica()
	sidecar := &http.Client{Transport: f.pod.HTTP.Transport.(*http.Transport).Clone()}
	sendPing := func() (closes bool) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, f.replicas[0].url, strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"ping"}`))
		testenv.RequireNoError(t, err)
		request.Header = f.pod.NewHeader()
		response, err := sidecar.Do(request)
		testenv.RequireNoError(t, err)
		defer response.Body.Close()
		if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("got %s (error: %v), expected 200", response.Status, err)
		}
		return response.Close
	}
	if sendPing() {
		t.Fatal("a running replica closes its connections")
	}
	go f.replicas[0].stop()
	// Each pause leaves the connection idle.
	for time.Sleep(100 * time.Millisecond); !sendPing(); {
		time.Sleep(100 * time.Millisecond)
	}
}

func TestReplicaThatStallsAfterItsDecisionDoesNotActOnIt(t *testing.T) {
	f := newFixture(t, "")
	f.addReplica()
	var stallDuration atomic.Int64
	// A policy is queried after the grants have been read, so this is a stall between the decision and the call.
	opa := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		f.Clock.Advance(time.Duration(stallDuration.Load()))
		fmt.Fprint(w, `{"result":{"deny":[]}}`)
	}))
	defer opa.Close()
	f.MustApply(fmt.Sprintf(`{apiVersion: sallyport.dev/v1alpha1, kind: AgentPolicy, metadata: {name: %s},
  spec: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}, remote: {url: "%s/v1/data/sallyport"}}}`, f.Namespace, opa.URL))

	f.expectFinalStatus(f.createInvocation(f.newInvocation("prompt", "write", `{}`)), v1alpha1.PhaseSucceeded, v1alpha1.ReasonCompleted)
	stallDuration.Store(int64(time.Minute))
	f.expectFinalStatus(f.createInvocation(f.newInvocation("stalled", "write", `{}`)), v1alpha1.PhaseDenied, v1alpha1.ReasonPolicyUnavailable)
	f.expectRunCount("write", 1)
}
