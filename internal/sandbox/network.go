package sandbox

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"sallyport.dev/sallyport/internal/protocol"
)

// NewNetworkPolicy returns the policy of account's sandbox. It allows egress only to the gateway's port. It allows no
// ingress, except from the gateway to a stdio server's bridge.
func NewNetworkPolicy(account *corev1.ServiceAccount, gatewayNamespace string) *networkingv1.NetworkPolicy {
	gateway := networkingv1.NetworkPolicyPeer{
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: gatewayNamespace}},
		PodSelector:       &metav1.LabelSelector{MatchLabels: protocol.BuildOperatorLabels("gateway")},
	}
	return &networkingv1.NetworkPolicy{
		ObjectMeta: newOwnedMeta(account, Finalizer),
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{NameLabel: account.Name}},
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress},
			Ingress:     buildBridgeIngress(account, gateway),
			Egress: []networkingv1.NetworkPolicyEgressRule{{
				To:    []networkingv1.NetworkPolicyPeer{gateway},
				Ports: []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(protocol.GatewayPort))}},
			}},
		},
	}
}

// FindConflictingPolicies returns the sorted names of the policies, other than pod's own, that allow any traffic to or
// from pod. NetworkPolicies are additive, so each of them breaks the sandbox's isolation.
func FindConflictingPolicies(pod *corev1.Pod, policies []networkingv1.NetworkPolicy) []string {
	var names []string
	for i := range policies {
		policy := &policies[i]
		if policy.Name != pod.Name && allowsTraffic(&policy.Spec) && selectsPod(&policy.Spec.PodSelector, pod) {
			names = append(names, policy.Name)
		}
	}
	slices.Sort(names)
	return names
}

// allowsTraffic reports whether policy has an allow rule. It relies on the API server's defaulting of policyTypes.
func allowsTraffic(policy *networkingv1.NetworkPolicySpec) bool {
	return len(policy.Ingress) > 0 && slices.Contains(policy.PolicyTypes, networkingv1.PolicyTypeIngress) ||
		len(policy.Egress) > 0 && slices.Contains(policy.PolicyTypes, networkingv1.PolicyTypeEgress)
}

// selectsPod reports whether selector matches pod. An invalid selector matches, to fail closed.
func selectsPod(selector *metav1.LabelSelector, pod *corev1.Pod) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err != nil || parsed.Matches(labels.Set(pod.Labels))
}
