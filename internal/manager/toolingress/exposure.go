package toolingress

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// Exposure is a route to a tool server's port that its ingress policy cannot close.
type Exposure struct {
	// Reason is that of the IngressRestricted condition.
	Reason string
	// Message names the route and its fix.
	Message string
}

// FindExposure returns the first route to in.Target that is open to clients other than the gateway, or nil.
func FindExposure(in Input) *Exposure {
	if in.Target.HasNodePort {
		return &Exposure{v1alpha1.IngressReasonExposedOnNodes, fmt.Sprintf(
			"Service %s has a node port, and NetworkPolicies admit traffic from a pod's own node; use the type ClusterIP", in.Target.Service)}
	}
	for i := range in.Pods {
		pod := &in.Pods[i]
		for _, port := range resolvePort(pod, in.Target.Port) {
			hasHostPort := func(p corev1.ContainerPort) bool { return p.ContainerPort == port && p.HostPort != 0 }
			if pod.Spec.HostNetwork || slices.ContainsFunc(listTCPPorts(pod), hasHostPort) {
				return &Exposure{v1alpha1.IngressReasonExposedOnNodes, fmt.Sprintf(
					"pod %s listens on its node's address, which NetworkPolicies do not cover; remove hostNetwork and hostPort", pod.Name)}
			}
			if policy := in.findConflictingPolicy(pod, port); policy != "" {
				return &Exposure{v1alpha1.IngressReasonConflictingPolicy, fmt.Sprintf(
					"NetworkPolicy %s allows clients other than the gateway to reach port %d of pod %s; exclude that port from its rules", policy, port, pod.Name)}
			}
		}
	}
	return nil
}

// findConflictingPolicy returns the first name, in sort order, of the policies that allow clients other than the
// gateway to reach port of pod, or "".
func (in Input) findConflictingPolicy(pod *corev1.Pod, port int32) string {
	var names []string
	for _, policy := range in.listOtherPolicies(pod) {
		if slices.ContainsFunc(policy.Spec.Ingress, func(rule networkingv1.NetworkPolicyIngressRule) bool {
			return coversPort(rule.Ports, pod, port) && !in.admitsOnlyGateway(rule.From)
		}) {
			names = append(names, policy.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return slices.Min(names)
}

// coversPort reports whether the ports of a rule include the TCP port number of pod.
func coversPort(ports []networkingv1.NetworkPolicyPort, pod *corev1.Pod, number int32) bool {
	return len(ports) == 0 || slices.ContainsFunc(ports, func(port networkingv1.NetworkPolicyPort) bool {
		if !isTCP(ptr.Deref(port.Protocol, "")) {
			return false
		}
		return port.Port == nil || slices.ContainsFunc(resolvePort(pod, *port.Port), func(first int32) bool {
			return first <= number && number <= ptr.Deref(port.EndPort, first)
		})
	})
}

// admitsOnlyGateway reports whether each of a rule's peers requires the gateway's namespace and labels.
func (in Input) admitsOnlyGateway(peers []networkingv1.NetworkPolicyPeer) bool {
	gateway := newGatewayPeer(in.GatewayNamespace)
	return len(peers) > 0 && !slices.ContainsFunc(peers, func(peer networkingv1.NetworkPolicyPeer) bool {
		return !requiresLabels(peer.NamespaceSelector, gateway.NamespaceSelector.MatchLabels) ||
			!requiresLabels(peer.PodSelector, gateway.PodSelector.MatchLabels)
	})
}

func requiresLabels(selector *metav1.LabelSelector, required labels.Set) bool {
	return selector != nil && required.AsSelector().Matches(labels.Set(selector.MatchLabels))
}
