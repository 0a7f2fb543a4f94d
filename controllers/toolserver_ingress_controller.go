package controllers

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/manager/toolingress"
)

// +kubebuilder:rbac:groups=networking.k8s.io,resources=networkpolicies,verbs=delete

// ingressResyncPeriod is how often a server's Service and pods are read again. Users' objects are not cached.
const ingressResyncPeriod = 30 * time.Second

// ingressReconciler creates a NetworkPolicy that allows ingress only from the gateway for each ToolServer that has a
// serviceRef and no credential. Such a server trusts the subject header of any request that reaches it.
type ingressReconciler struct {
	client           kubeClient
	status           statusWriter
	gatewayNamespace string
}

func (r *ingressReconciler) setupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).Named("toolingress").
		WithOptions(controller.Options{MaxConcurrentReconciles: maxConcurrentReconciles}).
		For(&v1alpha1.ToolServer{}).
		Watches(&networkingv1.NetworkPolicy{}, r.client.enqueueAllInNamespace(&v1alpha1.ToolServerList{}), nonSandboxPolicies).
		Complete(r)
}

// Reconcile creates, updates or deletes the ingress policy of one ToolServer, and writes its IngressRestricted condition.
func (r *ingressReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	server, err := getObject[v1alpha1.ToolServer](ctx, request.NamespacedName, r.client)
	if server == nil || isDeleting(server) {
		return ctrl.Result{}, err
	}
	scope := &ingressScope{client: r.client, gatewayNamespace: r.gatewayNamespace, server: server}
	result, err := convertRejectionToState(scope.reconcilePolicy(ctx))
	if err != nil {
		return buildResult(0, fmt.Errorf("failed to reconcile the ingress policy of ToolServer %q: %w", server.Name, err))
	}
	condition := &result
	if server.Spec.UnauthenticatedEndpoint() == nil && !result.isWarning {
		condition = nil
	}
	return buildResult(cmp.Or(scope.requeueAfter, result.getRequeueDelay()), r.status.patchServerCondition(ctx, server, v1alpha1.ConditionIngressRestricted, condition))
}

// ingressScope holds the state of one reconcile of one server's ingress policy.
type ingressScope struct {
	client           kubeClient
	gatewayNamespace string
	server           *v1alpha1.ToolServer
	// current is the server's policy at the start of the reconcile, or nil.
	current      *networkingv1.NetworkPolicy
	requeueAfter time.Duration
}

func (s *ingressScope) reconcilePolicy(ctx context.Context) (state, error) {
	policy, err := getObject[networkingv1.NetworkPolicy](ctx, client.ObjectKey{Namespace: s.server.Namespace, Name: s.server.WorkspaceName()}, s.client)
	if err != nil {
		return state{}, err
	}
	if policy != nil && metav1.IsControlledBy(policy, s.server) {
		s.current = policy
	}
	endpoint := s.server.Spec.UnauthenticatedEndpoint()
	if endpoint == nil || endpoint.ServiceRef == nil {
		return newReconcilingState(v1alpha1.IngressReasonExternalServer,
			"a NetworkPolicy cannot protect a server with a url; unless it is public, give it a credential"), s.deletePolicy(ctx)
	}

	ref := endpoint.ServiceRef
	service, err := getObject[corev1.Service](ctx, client.ObjectKey{Namespace: s.server.Namespace, Name: ref.Name}, s.client.apiReader)
	if err != nil {
		return state{}, err
	}
	s.requeueAfter = ingressResyncPeriod
	switch {
	case service == nil || ref.ValidateService(service) != nil:
		s.requeueAfter = recheckDelay
		return newReconcilingState(v1alpha1.ReadyReasonServiceUnusable, fmt.Sprintf(
			"Service %s does not identify the pods and the port to protect; see the Ready condition", ref.Name)), s.retainPolicy(ctx, ref.Name)
	case service.Annotations[v1alpha1.AllowDirectIngressAnnotation] == "true" || strings.HasPrefix(ref.Name, v1alpha1.ProbeServicePrefix):
		return newReconcilingState(v1alpha1.IngressReasonDirectIngressAllowed, fmt.Sprintf(
			"any pod can call the server and name any subject, since Service %s is exempt; remove its annotation %s, or give the server a credential",
			ref.Name, v1alpha1.AllowDirectIngressAnnotation)), s.deletePolicy(ctx)
	}
	return s.applyPolicy(ctx, toolingress.NewTarget(service, ref.Port))
}

func (s *ingressScope) applyPolicy(ctx context.Context, target toolingress.Target) (state, error) {
	selector, err := metav1.LabelSelectorAsSelector(target.PodSelector())
	if err != nil {
		return state{}, fmt.Errorf("failed to parse the selector of Service %q: %w", target.Service, err)
	}
	var pods corev1.PodList
	if err := s.client.apiReader.List(ctx, &pods, client.InNamespace(s.server.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return state{}, fmt.Errorf("failed to list the pods of Service %q: %w", target.Service, err)
	}
	if len(pods.Items) == 0 {
		s.requeueAfter = recheckDelay // FindExposure needs a pod.
	}
	var policies networkingv1.NetworkPolicyList
	if err := s.client.List(ctx, &policies, client.InNamespace(s.server.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return state{}, fmt.Errorf("failed to list NetworkPolicies: %w", err)
	}
	in := toolingress.Input{Server: s.server, Target: target, Pods: pods.Items, Policies: policies.Items, GatewayNamespace: s.gatewayNamespace}
	policy, err := ensureObject(ctx, s.client, toolingress.NewPolicy(in), func(current, desired *networkingv1.NetworkPolicy) { current.Spec = desired.Spec })
	if err != nil {
		return state{}, err
	}
	if exposure := toolingress.FindExposure(in); exposure != nil {
		return newBlockedState(exposure.Reason, exposure.Message+", or give the server a credential"), nil
	}
	return newReadyState(v1alpha1.IngressReasonGatewayOnly, fmt.Sprintf(
		"NetworkPolicy %s allows only the gateway to connect to port %s of the pods of Service %s", policy.Name, target.Port.String(), target.Service)), nil
}

// retainPolicy keeps the current policy up to date while serviceName is unusable, since its pods may still run.
// It deletes a policy that was built for another Service.
func (s *ingressScope) retainPolicy(ctx context.Context, serviceName string) error {
	if s.current != nil {
		if target, ok := toolingress.ReadTarget(s.current); ok && target.Service == serviceName {
			_, err := s.applyPolicy(ctx, target)
			return err
		}
	}
	return s.deletePolicy(ctx)
}

func (s *ingressScope) deletePolicy(ctx context.Context) error {
	if s.current == nil {
		return nil
	}
	return s.client.deleteObject(ctx, s.current)
}
