package sandbox

import (
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
)

func TestPolicyConflictsOnlyIfItSelectsThePodAndAllowsTraffic(t *testing.T) {
	owner := NewWorkspaceOwner(workspace)
	pod := buildPod(t, owner, "image: a")
	policies := []networkingv1.NetworkPolicy{
		*NewNetworkPolicy(NewServiceAccount("team", pod.Name, owner), "system"),
		*NewNetworkPolicy(NewServiceAccount("team", GenerateName("neighbour", "2"), owner), "system"),
	}
	for _, c := range []struct {
		name, spec       string
		expectedConflict bool
	}{
		{"all egress", `{policyTypes: [Egress], egress: [{}]}`, true},
		{"DNS egress", `{policyTypes: [Egress], egress: [{ports: [{port: 53, protocol: UDP}]}]}`, true},
		{"ingress from the namespace", `{policyTypes: [Ingress], ingress: [{from: [{podSelector: {}}]}]}`, true},
		{"workspace label", `{policyTypes: [Ingress], ingress: [{}], podSelector: {matchLabels: {sallyport.dev/workspace: coder}}}`, true},
		{"negative selector", `{policyTypes: [Ingress], ingress: [{}], podSelector: {matchExpressions: [{key: app, operator: NotIn, values: [web]}]}}`, true},
		{"deny all", `{policyTypes: [Ingress, Egress]}`, false},
		{"rule of an unlisted policy type", `{policyTypes: [Ingress], egress: [{}]}`, false},
		{"other pods", `{policyTypes: [Egress], egress: [{}], podSelector: {matchLabels: {app: web}}}`, false},
		{"sandboxes excluded", `{policyTypes: [Egress], egress: [{}], podSelector: {matchExpressions: [{key: sallyport.dev/sandbox, operator: DoesNotExist}]}}`, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			other := parseYAML[networkingv1.NetworkPolicy](t, `{metadata: {name: other}, spec: `+c.spec+`}`)
			names := FindConflictingPolicies(pod, append([]networkingv1.NetworkPolicy{*other}, policies...))
			if got := len(names) == 1 && names[0] == "other"; got != c.expectedConflict || len(names) > 1 {
				t.Errorf("conflicting policies = %v, expected a conflict with the other policy: %t", names, c.expectedConflict)
			}
		})
	}
}
