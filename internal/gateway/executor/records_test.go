package executor

import (
	"strings"
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/decision"
)

func TestRecordOfADeniedCallKeeps16KiBOfItsArguments(t *testing.T) {
	const limit = 16 << 10
	buildArguments := func(size int) string { return `{"a":"` + strings.Repeat("x", size-len(`{"a":""}`)) + `"}` }
	overLimit := buildArguments(limit + 1)
	for name, test := range map[string]struct {
		decision            v1alpha1.Decision
		arguments, expected string
	}{
		"denied, at the limit":    {v1alpha1.Deny, buildArguments(limit), buildArguments(limit)},
		"denied, over the limit":  {v1alpha1.Deny, overLimit, overLimit[:limit-len("…")] + "…"},
		"allowed, over the limit": {v1alpha1.Allow, overLimit, overLimit},
		"pending, over the limit": {v1alpha1.RequireApproval, overLimit, overLimit},
	} {
		t.Run(name, func(t *testing.T) {
			input := &decision.Input{Call: &decision.Call{Arguments: []byte(test.arguments)}}
			records := new(Executor).newRecordBuilder(v1alpha1.Origin{}, input, decision.Result{Decision: test.decision})
			if actual := string(records.buildProposal().Arguments); actual != test.expected {
				t.Errorf("recorded %d bytes that end in %q, expected %d", len(actual), actual[max(0, len(actual)-8):], len(test.expected))
			}
		})
	}
}

func TestRecordOfARepeatHasTheDecisionThatTheAgentReceives(t *testing.T) {
	for name, test := range map[string]struct {
		earlier          v1alpha1.ToolInvocationStatus
		expectedDecision v1alpha1.Decision
		expectedReason   v1alpha1.Reason
	}{
		"succeeded": {v1alpha1.ToolInvocationStatus{Phase: v1alpha1.PhaseSucceeded, Reason: v1alpha1.ReasonCompleted}, v1alpha1.Allow, v1alpha1.ReasonAllowed},
		"pending":   {v1alpha1.ToolInvocationStatus{Phase: v1alpha1.PhasePendingApproval, Review: &v1alpha1.Review{}}, v1alpha1.RequireApproval, v1alpha1.ReasonApprovalRequired},
		"denied":    {v1alpha1.ToolInvocationStatus{Phase: v1alpha1.PhaseDenied, Reason: v1alpha1.ReasonLimitExceeded}, v1alpha1.Deny, v1alpha1.ReasonLimitExceeded},
		"expired":   {v1alpha1.ToolInvocationStatus{Phase: v1alpha1.PhaseExpired, Reason: v1alpha1.ReasonCallExpired, Review: &v1alpha1.Review{}}, v1alpha1.Deny, v1alpha1.ReasonCallExpired},
	} {
		t.Run(name, func(t *testing.T) {
			record := new(recordBuilder).buildRepeat(&v1alpha1.ToolInvocation{Status: test.earlier})
			if record.Decision != test.expectedDecision || record.Reason != test.expectedReason {
				t.Errorf("recorded %s with the reason %s, expected %s with %s", record.Decision, record.Reason, test.expectedDecision, test.expectedReason)
			}
		})
	}
}
