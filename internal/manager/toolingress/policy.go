// Package toolingress builds the NetworkPolicy that allows only the gateway to reach the port of a tool server that
// has no credential. It does no I/O.
//
// A NetworkPolicy isolates every port of the pods that it selects, and the rules of all policies are added together.
// The policy has no rule for the other ports, since that could override a network plugin's own kind of policy.
package toolingress

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sandbox"
)

// Target is one TCP port of the pods behind a Service.
type Target struct {
	Service   string
	PodLabels map[string]string
	// Port is a port of the pods, by number or by name.
	Port intstr.IntOrString
	// HasNodePort is true if the Service also exposes the port on every node.
	HasNodePort bool
}

// NewTarget returns the target of the TCP port servicePort of service.
func NewTarget(service *corev1.Service, servicePort int32) Target {
	target := Target{Service: service.Name, PodLabels: service.Spec.Selector}
	for _, port := range service.Spec.Ports {
		if port.Port == servicePort && isTCP(port.Protocol) {
			target.Port, target.HasNodePort = port.TargetPort, port.NodePort != 0
		}
	}
	return target
}

// ReadTarget returns the target of policy. It returns false if NewPolicy did not build policy.
func ReadTarget(policy *networkingv1.NetworkPolicy) (Target, bool) {
	service, rules := policy.Labels[v1alpha1.ToolServiceLabel], policy.Spec.Ingress
	if service == "" || policy.Labels[sandbox.ManagedLabel] != "true" || len(rules) == 0 || len(rules[0].Ports) == 0 || rules[0].Ports[0].Port == nil {
		return Target{}, false
	}
	return Target{Service: service, PodLabels: policy.Spec.PodSelector.MatchLabels, Port: *rules[0].Ports[0].Port}, true
}

// PodSelector selects the target's pods. It excludes sandboxes, whose isolation a further policy would weaken.
func (t Target) PodSelector() *metav1.LabelSelector {
	return &metav1.LabelSelector{
		MatchLabels:      t.PodLabels,
		MatchExpressions: []metav1.LabelSelectorRequirement{{Key: sandbox.NameLabel, Operator: metav1.LabelSelectorOpDoesNotExist}},
	}
}

// Input is the state of a namespace from which the ingress policy of one server is built.
type Input struct {
	Server *v1alpha1.ToolServer
	Target Target
	// Pods are those that Target selects.
	Pods []corev1.Pod
	// Policies are all NetworkPolicies of the namespace.
	Policies         []networkingv1.NetworkPolicy
	GatewayNamespace string
}

// NewPolicy returns the ingress policy of in.Server.
func NewPolicy(in Input) *networkingv1.NetworkPolicy {
	rules := []networkingv1.NetworkPolicyIngressRule{{
		From:  []networkingv1.NetworkPolicyPeer{newGatewayPeer(in.GatewayNamespace)},
		Ports: []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolTCP), Port: &in.Target.Port}},
	}}
	policy := &networkingv1.NetworkPolicy{
		ObjectMeta: sandbox.NewToolService(in.Server).ObjectMeta,
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: *in.Target.PodSelector(), PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}, Ingress: rules,
		},
	}
	policy.Labels[v1alpha1.ToolServiceLabel] = in.Target.Service
	return policy
}

func newGatewayPeer(namespace string) networkingv1.NetworkPolicyPeer {
	return networkingv1.NetworkPolicyPeer{
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
		PodSelector:       &metav1.LabelSelector{MatchLabels: protocol.BuildOperatorLabels("gateway")},
	}
}

// listOtherPolicies returns the policies, except that of in.Server, that isolate pod for ingress.
func (in Input) listOtherPolicies(pod *corev1.Pod) []*networkingv1.NetworkPolicy {
	var selecting []*networkingv1.NetworkPolicy
	for i := range in.Policies {
		policy := &in.Policies[i]
		if policy.Name == in.Server.WorkspaceName() || !slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
			continue
		}
		if selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector); err != nil || selector.Matches(labels.Set(pod.Labels)) {
			selecting = append(selecting, policy)
		}
	}
	return selecting
}

// resolvePort returns the numbers that the TCP port, a number or a name, has in pod.
func resolvePort(pod *corev1.Pod, port intstr.IntOrString) []int32 {
	if port.Type == intstr.Int {
		return []int32{port.IntVal}
	}
	var numbers []int32
	for _, declared := range listTCPPorts(pod) {
		if declared.Name == port.StrVal {
			numbers = append(numbers, declared.ContainerPort)
		}
	}
	return numbers
}

func listTCPPorts(pod *corev1.Pod) []corev1.ContainerPort {
	var ports []corev1.ContainerPort
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		ports = append(ports, container.Ports...)
	}
	return slices.DeleteFunc(ports, func(port corev1.ContainerPort) bool { return !isTCP(port.Protocol) })
}

func isTCP(protocol corev1.Protocol) bool {
	return cmp.Or(protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP
}
