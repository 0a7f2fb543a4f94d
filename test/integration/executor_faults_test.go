package integration

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/testenv"
)

func isStatusUpdate(request *http.Request) bool {
	return strings.Contains(request.URL.Path, "/toolinvocations/") && strings.HasSuffix(request.URL.Path, "/status")
}

func TestCallRunsIfItsFirstStatusUpdateFails(t *testing.T) {
	for name, committed := range map[string]bool{"the request is lost": false, "the response is lost": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "limits: {callsPerMinute: 1}")
			var updateCount atomic.Int32
			f.APIFaults.Intercept = func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
				if !isStatusUpdate(request) || updateCount.Add(1) > 1 {
					return next.RoundTrip(request)
				}
				if committed {
					if response, err := next.RoundTrip(request); err == nil {
						response.Body.Close()
					}
				}
				return nil, io.ErrUnexpectedEOF
			}
			f.addReplica()
			f.expectReply(f.callTool(0, "write", `{"line":1}`), completed, "")
			f.expectRunCount("write", 1)
			// Control: the call consumed the rule's one token.
			f.expectReply(f.callTool(0, "write", `{"line":2}`), v1alpha1.ReasonLimitExceeded, "")
		})
	}
}

func TestPendingCallEndsAndIsRecordedAfterADeletion(t *testing.T) {
	for name, c := range map[string]struct {
		deleteObjects func(*fixture) error
		reason        v1alpha1.Reason
	}{
		"its workspace": {func(f *fixture) error {
			// The finalizer simulates a pod that is slow to stop.
			workspace := f.getWorkspace()
			addFinalizer := client.RawPatch("application/merge-patch+json", []byte(`{"metadata":{"finalizers":["example.com/slow"]}}`))
			testenv.RequireNoError(f.T, f.Patch(f.T.Context(), workspace, addFinalizer))
			return f.Delete(f.T.Context(), workspace)
		}, v1alpha1.ReasonCurrentAuthorityChanged},
		// The private API server has no namespace controller, which deletes each collection like this.
		"every invocation of its namespace": {func(f *fixture) error {
			return f.DeleteAllOf(f.T.Context(), &v1alpha1.ToolInvocation{}, client.InNamespace(f.Namespace))
		}, v1alpha1.ReasonCallExpired},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "")
			f.addReplica()
			f.createInvocation(f.newInvocation("applied", "send", `{"to":"alice"}`))
			waitForReply := f.startCall(0, "send", `{"to":"bob"}`)
			invocations := []*v1alpha1.ToolInvocation{f.waitForPending("alice"), f.waitForPending("bob")}
			testenv.RequireNoError(t, c.deleteObjects(f))
			f.expectReply(waitForReply(), c.reason, "")
			for _, invocation := range invocations {
				testenv.WaitUntil(t, func() error {
					if stages := f.AuditLog.FormatStages(invocation.CallID()); stages != "Proposal Decision Decision" {
						return fmt.Errorf("%s has the records %q, expected a final Decision", invocation.Name, stages)
					}
					return nil
				})
			}
			f.waitForAuditText(string(c.reason))
			f.expectRunCount("send", 0)
		})
	}
}

func getPanicCount(t *testing.T) float64 {
	families, err := metrics.Registry.Gather()
	testenv.RequireNoError(t, err)
	for _, family := range families {
		if family.GetName() == "sallyport_executor_panics_total" {
			return family.GetMetric()[0].GetCounter().GetValue()
		}
	}
	return 0
}

func TestGatewaySurvivesAPanicInTheExecutor(t *testing.T) {
	for name, c := range map[string]struct {
		// panicsAt selects the request of the gateway to the API server that panics, once.
		panicsAt     func(*fixture, *http.Request) bool
		phase        v1alpha1.InvocationPhase
		reason       v1alpha1.Reason
		expectedRuns int
	}{
		"while it reads the grants": {
			func(_ *fixture, request *http.Request) bool {
				return strings.HasSuffix(request.URL.Path, "/toolgrants/fake")
			},
			v1alpha1.PhaseDenied, v1alpha1.ReasonPolicyUnavailable, 0,
		},
		"while it claims the call": {
			func(_ *fixture, request *http.Request) bool { return isStatusUpdate(request) },
			v1alpha1.PhaseDenied, v1alpha1.ReasonPolicyUnavailable, 0,
		},
		"after it has sent the call": {
			func(f *fixture, request *http.Request) bool {
				return isStatusUpdate(request) && len(f.toolServer.getCalls("write")) > 0
			},
			v1alpha1.PhaseOutcomeUnknown, v1alpha1.ReasonOutcomeUnknown, 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "")
			var panicked atomic.Bool
			f.APIFaults.BeforeRequest = func(request *http.Request) {
				if c.panicsAt(f, request) && panicked.CompareAndSwap(false, true) {
					panic("injected fault")
				}
			}
			f.addReplica()
			countBefore := getPanicCount(t)
			invocation := f.createInvocation(f.newInvocation("panics", "write", `{}`))
			f.expectFinalStatus(invocation, c.phase, c.reason)
			f.expectRunCount("write", c.expectedRuns)
			if getPanicCount(t) == countBefore {
				t.Error("sallyport_executor_panics_total did not increase")
			}
			f.waitForAuditText(string(c.reason))

			f.expectReply(f.callTool(0, "write", `{"line":2}`), completed, "")
			f.expectRunCount("write", c.expectedRuns+1)
		})
	}
}
