package scenario

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/testenv"
)

// applyPolicy applies an AgentPolicy that selects the example's namespace and has the spec fields in fields. It
// returns the policy's version, and a function that deletes it.
func (e *Example) applyPolicy(ctx context.Context, fields string) (version v1alpha1.PolicyVersion, deletePolicy func(), err error) {
	policy := &v1alpha1.AgentPolicy{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}}
	if err := e.ApplyManifests(ctx, fmt.Sprintf(`apiVersion: sallyport.dev/v1alpha1
kind: AgentPolicy
metadata: {name: %s}
spec:
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
  %s`, e.Namespace, fields)); err != nil {
		return version, nil, err
	}
	deletePolicy = func() { _ = e.Cluster.Delete(context.WithoutCancel(ctx), policy) } // It selects only a namespace that is about to be deleted.
	err = testenv.PollWithTimeout(ctx, func() error {
		if err := e.Cluster.Get(ctx, client.ObjectKeyFromObject(policy), policy); err != nil || policy.Status.Version == "" {
			return fmt.Errorf("the policy has no version yet (%w)", err)
		}
		return nil
	})
	return v1alpha1.PolicyVersion{Name: policy.Name, Version: policy.Status.Version}, deletePolicy, err
}

const opaManifests = `apiVersion: apps/v1
kind: Deployment
metadata: {name: opa}
spec:
  selector: {matchLabels: {app: opa}}
  template:
    metadata: {labels: {app: opa}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: opa
        image: sallyport.local/opa:dev
        args: [run, --server, --addr, ":8181", --skip-version-check, --log-level, error]
        readinessProbe: {httpGet: {path: /health, port: 8181}, periodSeconds: 1}
---
{apiVersion: v1, kind: Service, metadata: {name: opa}, spec: {selector: {app: opa}, ports: [{port: 8181}]}}`

const healthyRego = `package sallyport
deny contains "never" if input.call.tool == "nothing"`

// RunPolicyServerFaults injects four faults into a real OPA server, and checks that calls are denied during each and
// allowed after it.
func (e *Example) RunPolicyServerFaults(ctx context.Context) error {
	if err := e.ApplyManifests(ctx, opaManifests); err != nil {
		return err
	}
	version, deletePolicy, err := e.applyPolicy(ctx, fmt.Sprintf(`remote: {url: "http://opa.%s.svc:8181/v1/data/sallyport"}`, e.Namespace))
	if err != nil {
		return err
	}
	defer deletePolicy()
	waitUntilHealthy := func() error {
		return testenv.PollWithTimeout(ctx, func() error {
			if err := e.loadRego(ctx, healthyRego); err != nil {
				return err
			}
			reply, err := e.Agent.CallTool(ctx, ListTool, `{}`)
			if err != nil || reply.IsError || !slices.Contains(reply.Meta.Call.Policies, version) {
				return fmt.Errorf("with OPA healthy: %s (%w)", reply.Text(), err)
			}
			return e.Cluster.Create(ctx, e.NewInvocation("probe", Workspace, FormatDeletion("fx_2054", 1, "opa")), client.DryRunAll)
		})
	}
	injectFault := func(fault, rego string) func() error {
		return func() error {
			return runSteps(func() error { return e.loadRego(ctx, rego) }, func() error { return e.checkPolicyUnavailable(ctx, fault) }, waitUntilHealthy)
		}
	}
	opa := Workload{&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: "opa"}}, map[string]string{"app": "opa"}}
	return runSteps(
		waitUntilHealthy,
		func() error { e.Logf("control: with the OPA server healthy, calls are allowed"); return nil },
		injectFault("returns a result of the wrong type", "package sallyport\ndeny := 42"),
		injectFault("returns an undefined result", "package elsewhere\nx := 1"),
		injectFault("hangs", "package sallyport\nn := numbers.range(1, 5000)\ndeny contains 1 if { some a in n; some b in n; some c in n; a + b + c < 0 }"),
		func() error {
			return opa.RunWhileStopped(ctx, e.Cluster, func() error { return e.checkPolicyUnavailable(ctx, "is stopped") })
		},
		waitUntilHealthy,
		func() error {
			e.Logf("each time that OPA recovers, calls are allowed again with no intervention")
			return nil
		},
	)
}

// checkPolicyUnavailable checks that the gateway and the webhook both deny a call with POLICY_UNAVAILABLE.
func (e *Example) checkPolicyUnavailable(ctx context.Context, fault string) error {
	reply, err := e.Agent.CallTool(ctx, ListTool, `{}`)
	if err == nil {
		err = reply.CheckDenied(v1alpha1.ReasonPolicyUnavailable)
	}
	if err != nil {
		return fmt.Errorf("OPA %s: %w", fault, err)
	}
	e.Logf("OPA %s: the agent's read → denied by the gateway, %s", fault, reply.Meta.Call.Reason)
	return e.checkDeniedByWebhook("  and an invocation", e.Cluster.Create(ctx, e.NewInvocation("opa", Workspace, FormatDeletion("fx_2054", 1, "opa"))), v1alpha1.ReasonPolicyUnavailable)
}

// loadRego replaces the OPA server's only module, through the API server's pod proxy.
func (e *Example) loadRego(ctx context.Context, rego string) error {
	pod, err := e.Cluster.WaitForReadyPod(ctx, e.Namespace, map[string]string{"app": "opa"})
	if err != nil {
		return err
	}
	return e.Cluster.Clientset.CoreV1().RESTClient().Verb(http.MethodPut).Namespace(e.Namespace).Resource("pods").Name(pod.Name + ":8181").
		SubResource("proxy").Suffix("v1/policies/scenario").Body([]byte(rego)).Do(ctx).Error()
}

// RunManagerOutage stops the manager, which serves the webhooks, and checks that no invocation is admitted.
func (e *Example) RunManagerOutage(ctx context.Context) error {
	const dryRun = `{"fixture_id":"fx_2055","expected_revision":1}`
	checkDenied := func() error {
		err := e.Cluster.Create(ctx, e.NewInvocation("no-manager", Workspace, dryRun))
		if err == nil || !strings.Contains(err.Error(), "failed calling webhook") {
			return fmt.Errorf("with the manager down, creating an invocation returned: %w", err)
		}
		e.Logf("the manager is down: an invocation → rejected by the API server, which cannot reach the webhook")
		reply, err := e.Agent.CallTool(ctx, DeleteTool, dryRun)
		if err == nil {
			err = reply.CheckDenied(v1alpha1.ReasonPolicyUnavailable)
		}
		if err == nil {
			e.Logf("  and the agent's call → %s", reply.Meta.Call.Reason)
		}
		return err
	}
	if err := NewManagerWorkload().RunWhileStopped(ctx, e.Cluster, checkDenied); err != nil {
		return err
	}
	return testenv.PollWithTimeout(ctx, func() error {
		reply, err := e.Agent.CallTool(ctx, DeleteTool, dryRun)
		if err != nil || reply.IsError {
			return fmt.Errorf("after the manager restarted: %s (%w)", reply.Text(), err)
		}
		e.Logf("control: after the manager restarts, the same call runs")
		return nil
	})
}
