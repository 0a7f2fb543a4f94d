package faults

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

// Each replica can load the grant, but not the policies that might limit it.
func TestReplicaThatHasNotLoadedThePoliciesIsNotReadyAndAllowsNothing(t *testing.T) {
	f, ctx := newFixture(t, 1), t.Context()
	f.applyPolicy(t, fmt.Sprintf("rego: %q", baseRego))
	pod, gateway := f.createWorkspace(t, "agent"), f.gateways[0]
	for _, replica := range []struct {
		name     string
		process  *harness.Process
		sendCall func() error
	}{
		{"gateway", gateway.Process, func() error { return checkCallSucceeds(ctx, pod, gateway, "get", toolArguments{Job: "job-1"}) }},
		{"manager", f.Manager, func() error {
			return f.Create(ctx, f.newInvocation("agent", "put", toolArguments{Job: "job-1"}), client.DryRunAll)
		}},
	} {
		t.Run(replica.name, func(t *testing.T) {
			var role rbacv1.ClusterRole
			testenv.RequireNoError(t, f.Get(ctx, client.ObjectKey{Name: "sallyport-" + replica.name}, &role))
			originalRules := role.DeepCopy().Rules
			for i := range role.Rules {
				if index := slices.Index(role.Rules[i].Resources, "agentpolicies"); index >= 0 {
					role.Rules[i].Resources = slices.Delete(role.Rules[i].Resources, index, index+1)
				}
			}
			testenv.RequireNoError(t, f.Update(ctx, &role))
			replica.process.Kill()
			testenv.RequireNoError(t, replica.process.EnsureRunning())
			testenv.WaitUntil(t, harness.NewHTTPCheck("http://"+net.JoinHostPort(replica.process.Host, "8081")+"/healthz"))
			testenv.WaitUntil(t, func() error {
				if logged := replica.process.ReadLogTail(); !strings.Contains(string(logged), "agentpolicies.sallyport.dev is forbidden") {
					return fmt.Errorf("the %s has not tried to load the policies:\n%s", replica.name, logged)
				}
				return nil
			})
			if replica.process.CheckReady() == nil {
				t.Errorf("the %s is ready, expected it to wait for the policies", replica.name)
			}
			testenv.WaitUntil(t, func() error {
				err := replica.sendCall()
				if err == nil {
					t.Fatalf("the %s allowed a call, expected POLICY_UNAVAILABLE", replica.name)
				}
				if strings.Contains(err.Error(), string(v1alpha1.ReasonPolicyUnavailable)) {
					return nil
				}
				return err
			})

			role.Rules = originalRules
			testenv.RequireNoError(t, f.Update(ctx, &role))
			testenv.WaitUntil(t, replica.process.CheckReady)
			testenv.WaitUntil(t, replica.sendCall)
		})
	}
}
