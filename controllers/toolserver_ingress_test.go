package controllers_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

// applyToolBackend applies a pod with two ports and their Service. podFields and serviceFields extend the specs.
func applyToolBackend(f *harness.Fixture, podFields, serviceFields string) {
	f.T.Helper()
	f.MustApply(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}
---
{apiVersion: v1, kind: Pod, metadata: {name: tools, labels: {app: tools, tier: backend}},
  spec: {containers: [{name: tools, image: tools, ports: [{name: mcp, containerPort: 8080}]}], ` + podFields + `}}
---
{apiVersion: v1, kind: Service, metadata: {name: tools},
  spec: {selector: {app: tools}, ports: [{name: mcp, port: 80, targetPort: mcp}, {name: rest, port: 81, targetPort: 8081}], ` + serviceFields + `}}`)
}

func applyServiceServer(f *harness.Fixture, name string, port int, fields string) {
	f.T.Helper()
	f.ApplySpec("ToolServer", name, fmt.Sprintf(`{%s, mcp: {serviceRef: {name: tools, port: %d}}, %s}`, oneTool, port, fields))
}

func applyUserPolicy(f *harness.Fixture, spec string) {
	f.T.Helper()
	f.MustApply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: user}, spec: ` + spec + `}`)
}

// waitForIngressRules waits until the policy of the ToolServer named files has the expected rules.
func waitForIngressRules(f *harness.Fixture, expected string) {
	f.T.Helper()
	testenv.WaitUntil(f.T, func() error {
		var policy networkingv1.NetworkPolicy
		if err := f.Get(f.T.Context(), f.ObjectKey(toolWorkspace), &policy); err != nil {
			return err
		}
		var rules []string
		for _, rule := range policy.Spec.Ingress {
			text := "any:"
			if len(rule.From) == 1 {
				text = rule.From[0].NamespaceSelector.MatchLabels[corev1.LabelMetadataName] + "/" + rule.From[0].PodSelector.MatchLabels["app.kubernetes.io/component"] + ":"
			}
			for _, port := range rule.Ports {
				text += " " + port.Port.String()
			}
			rules = append(rules, text)
		}
		if got := strings.Join(rules, "; "); got != expected {
			return fmt.Errorf("ingress rules = %q, expected %q", got, expected)
		}
		return nil
	})
}

func TestIngressPolicyAdmitsOnlyTheGatewayToTheToolPort(t *testing.T) {
	const gatewayRule = "sallyport-system/gateway: mcp"
	f := newFixture(t)
	applyToolBackend(f, "", "")
	applyServiceServer(f, "files", 80, "")
	waitForIngressRules(f, gatewayRule)
	waitForServerCondition(f, "files", v1alpha1.ConditionIngressRestricted, v1alpha1.IngressReasonGatewayOnly)

	// The policies of two servers on one pod do not conflict.
	applyServiceServer(f, "second", 81, "")
	waitForServerCondition(f, "second", v1alpha1.ConditionIngressRestricted, v1alpha1.IngressReasonGatewayOnly)

	f.RequireNoError(f.Delete(t.Context(), &corev1.Service{ObjectMeta: f.ObjectMeta("tools")}))
	waitForServerCondition(f, "files", v1alpha1.ConditionIngressRestricted, v1alpha1.ReadyReasonServiceUnusable)
	waitForIngressRules(f, gatewayRule)

	applyServiceServer(f, "files", 80, `credential: {header: {name: X-Key, secretKeyRef: {name: key, key: key}}}`)
	harness.WaitForDeletion[networkingv1.NetworkPolicy](f, toolWorkspace)
	waitForServerCondition(f, "files", v1alpha1.ConditionIngressRestricted, "")
}

func TestIngressConditionReportsOpenRoutes(t *testing.T) {
	const gatewayPeer = `{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: sallyport-system}},
		podSelector: {matchLabels: {app.kubernetes.io/name: sallyport, app.kubernetes.io/component: gateway}}}`
	for name, c := range map[string]struct{ podFields, serviceFields, userRule, reason string }{
		"rule for all ports":   {userRule: `{from: [{podSelector: {}}]}`, reason: v1alpha1.IngressReasonConflictingPolicy},
		"rule for port range":  {userRule: `{ports: [{port: 8000, endPort: 9000}]}`, reason: v1alpha1.IngressReasonConflictingPolicy},
		"rule for other ports": {userRule: `{ports: [{port: 9090}, {port: 8080, protocol: UDP}]}`, reason: v1alpha1.IngressReasonGatewayOnly},
		"rule for the gateway": {userRule: `{from: [` + gatewayPeer + `]}`, reason: v1alpha1.IngressReasonGatewayOnly},
		"host network":         {podFields: "hostNetwork: true", reason: v1alpha1.IngressReasonExposedOnNodes},
		"node port":            {serviceFields: "type: NodePort", reason: v1alpha1.IngressReasonExposedOnNodes},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			applyToolBackend(f, c.podFields, c.serviceFields)
			if c.userRule != "" {
				applyUserPolicy(f, `{podSelector: {}, ingress: [`+c.userRule+`]}`)
				// The manager's cache has the policy once a sandbox reports it.
				f.ApplySpec("AgentWorkspace", "coder", `{sandbox: {image: agent}}`)
				f.WaitForWorkspace("coder", v1alpha1.ReadyReasonNetworkWidened)
			}
			applyServiceServer(f, "files", 80, "")
			waitForServerCondition(f, "files", v1alpha1.ConditionIngressRestricted, c.reason)
		})
	}
}

func TestServerWithoutIngressPolicyReportsWhy(t *testing.T) {
	f := newFixture(t)
	f.MustApply(`{apiVersion: v1, kind: Service, metadata: {name: no-selector}, spec: {ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: exempt, annotations: {sallyport.dev/allow-direct-ingress: "true"}},
  spec: {selector: {app: tools}, ports: [{port: 80}]}}`)
	for name, c := range map[string]struct{ endpoint, reason string }{
		"no-selector": {`serviceRef: {name: no-selector, port: 80}`, v1alpha1.ReadyReasonServiceUnusable},
		"exempt":      {`serviceRef: {name: exempt, port: 80}`, v1alpha1.IngressReasonDirectIngressAllowed},
		"url":         {`url: "https://tools.test"`, v1alpha1.IngressReasonExternalServer},
	} {
		t.Run(name, func(t *testing.T) {
			f := f.ForSubtest(t)
			f.ApplySpec("ToolServer", name, `{`+oneTool+`, mcp: {`+c.endpoint+`}}`)
			if condition := waitForServerCondition(f, name, v1alpha1.ConditionIngressRestricted, c.reason); condition.Status != "False" {
				t.Errorf("status = %s, expected False", condition.Status)
			}
			harness.WaitForDeletion[networkingv1.NetworkPolicy](f, "sallyport-tool-"+name)
		})
	}
}

func TestIngressPolicyDoesNotSelectSandboxes(t *testing.T) {
	f := newFixture(t)
	pod := f.StartWorkspace("coder", `{sandbox: {image: agent}}`)
	f.MustApply(`{apiVersion: v1, kind: Service, metadata: {name: tools}, spec: {selector: {sallyport.dev/workspace: coder}, ports: [{port: 80}]}}`)
	applyServiceServer(f, "files", 80, "")
	policy := harness.WaitForObject[networkingv1.NetworkPolicy](f, toolWorkspace, nil)
	if names := sandbox.FindConflictingPolicies(pod, []networkingv1.NetworkPolicy{*policy}); len(names) > 0 {
		t.Errorf("the policies %q admit traffic to the sandbox", names)
	}
}
