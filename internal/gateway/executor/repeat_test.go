package executor

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"sallyport.dev/sallyport/api/v1alpha1"
)

func TestHasLaterWriteReadsUnclaimedInvocationsLive(t *testing.T) {
	start := time.Now()
	newWrite := func(name string, phase v1alpha1.InvocationPhase, claimedAt time.Time) *v1alpha1.ToolInvocation {
		invocation := &v1alpha1.ToolInvocation{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name}}
		invocation.Spec.Stamp, invocation.Status.Phase = &v1alpha1.InvocationStamp{WorkspaceUID: "workspace"}, phase
		if phase == v1alpha1.PhaseSucceeded {
			invocation.Status.Ran, invocation.Status.Execution = true, &v1alpha1.Execution{StartedAt: metav1.NewTime(claimedAt)}
		}
		return invocation
	}
	for name, test := range map[string]struct {
		cachedPhase, livePhase v1alpha1.InvocationPhase
		expected               bool
	}{
		"cached as new":     {"", v1alpha1.PhaseSucceeded, true},
		"cached as pending": {v1alpha1.PhasePendingApproval, v1alpha1.PhaseSucceeded, true},
		"still pending":     {v1alpha1.PhasePendingApproval, v1alpha1.PhasePendingApproval, false},
	} {
		t.Run(name, func(t *testing.T) {
			later := start.Add(time.Minute)
			executor := &Executor{options: Options{Client: newFakeClient(t, newWrite("b", test.livePhase, later))}}
			found, err := executor.hasWriteSince(t.Context(), []*v1alpha1.ToolInvocation{newWrite("b", test.cachedPhase, later)}, start)
			if err != nil || found != test.expected {
				t.Errorf("got %t (%v), expected %t", found, err, test.expected)
			}
		})
	}
}

func newFakeClient(t *testing.T, invocation *v1alpha1.ToolInvocation) client.Client {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	return fake.NewClientBuilder().WithScheme(scheme).WithObjects(invocation).WithStatusSubresource(invocation).Build()
}
