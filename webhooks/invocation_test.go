package webhooks

import (
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/decision"
	"sallyport.dev/sallyport/internal/authz/store"
)

func TestRetentionQuotaAppliesOnlyToAgents(t *testing.T) {
	const agent, user = "system:serviceaccount:team:" + v1alpha1.WorkspaceAccountPrefix + "coder", "ci"
	for _, c := range []struct {
		name, caller   string
		backlog        store.WorkspaceUsage
		expectedDenied bool
	}{
		{"agent below every quota", agent, store.WorkspaceUsage{OpenCount: 99, AgentCallCount: 19_999, AgentCallBytes: 128<<20 - 1}, false},
		{"agent with too many open calls", agent, store.WorkspaceUsage{OpenCount: 100}, true},
		{"agent with too many stored calls", agent, store.WorkspaceUsage{AgentCallCount: 20_000}, true},
		{"agent with too many stored bytes", agent, store.WorkspaceUsage{AgentCallBytes: 128 << 20}, true},
		{"user with too many stored calls and bytes", user, store.WorkspaceUsage{AgentCallCount: 20_000, AgentCallBytes: 128 << 20}, false},
		{"user with too many open calls", user, store.WorkspaceUsage{OpenCount: 100}, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			var invocation v1alpha1.ToolInvocation
			invocation.Spec.Stamp = &v1alpha1.InvocationStamp{Requester: v1alpha1.User{Username: c.caller}}
			denial, denied := decision.FindDenial(checkInvocationQuota(&invocation, c.backlog))
			if denied != c.expectedDenied || denied && denial.Reason != v1alpha1.ReasonLimitExceeded {
				t.Errorf("denied = %t with %v, expected %t", denied, denial, c.expectedDenied)
			}
		})
	}
}
