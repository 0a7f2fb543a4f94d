package egress

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/api/v1alpha1"
)

func TestRecheckDoesNotDependOnALiveRead(t *testing.T) {
	r := newFixture(t, taintRules, echoLines)
	var evaluationCount atomic.Int32
	policyServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		evaluationCount.Add(1)
		_, _ = io.WriteString(w, `{"result":{"deny":[]}}`)
	}))
	defer policyServer.Close()
	r.store.Put(&v1alpha1.AgentPolicy{ObjectMeta: metav1.ObjectMeta{Name: "remote"}, Spec: v1alpha1.AgentPolicySpec{Remote: &v1alpha1.RemotePolicy{URL: policyServer.URL}}})
	stream := r.openDuplexStream(hookURL)

	r.readsFail.Store(true)
	// The second evaluation starts only after the first recheck has ended.
	for _, revision := range []string{"first", "second"} {
		previousCount := evaluationCount.Load()
		r.patchWorkspace(func(w *v1alpha1.AgentWorkspace) { w.Labels = map[string]string{"revision": revision} })
		r.waitUntil("the stream is rechecked", func() bool {
			if !stream.isOpen() {
				t.Fatal("the recheck aborted a stream that is still allowed")
			}
			return evaluationCount.Load() > previousCount
		})
	}
	r.taintWorkspace()
	r.waitForAbort(stream)
}
