package webhooks

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz"
	"sallyport.dev/sallyport/internal/authz/identity"
)

// +kubebuilder:rbac:groups="",resources=services,verbs=get

// checkIngressPermission rejects a ToolServer that would have the manager put a NetworkPolicy on the pods of a
// Service, unless its author may create NetworkPolicies. Otherwise any author could block the clients of another team's Service.
func (h *handlers) checkIngressPermission(ctx context.Context, request *admissionRequest[v1alpha1.ToolServer]) error {
	ref := getUnauthenticatedService(request.object)
	if ref == (v1alpha1.ServiceRef{}) || ref == getUnauthenticatedService(request.old) || strings.HasPrefix(ref.Name, v1alpha1.ProbeServicePrefix) {
		return nil
	}
	namespace := request.object.Namespace
	allowed, err := h.access.HasPermission(ctx, request.user, identity.Permission{
		Verb: "create", Group: networkingv1.GroupName, Resource: "networkpolicies", Object: types.NamespacedName{Namespace: namespace},
	})
	if allowed || err != nil {
		return err
	}
	var service corev1.Service
	if err := h.live.Reader.Get(ctx, types.NamespacedName{Namespace: namespace, Name: ref.Name}, &service); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("failed to get Service %s/%s: %w", namespace, ref.Name, err)
	}
	if service.Annotations[v1alpha1.AllowDirectIngressAnnotation] == "true" {
		return nil
	}
	return authz.Errorf(v1alpha1.ReasonContextMismatch,
		"%s needs the verb create on networkpolicies in namespace %s, since a ToolServer with no credential closes port %d of Service %s "+
			"to all but the gateway; request a Role that grants it, add a credential, or have the Service annotated with %s=true",
		request.user.Username, namespace, ref.Port, ref.Name, v1alpha1.AllowDirectIngressAnnotation)
}

// getUnauthenticatedService returns the serviceRef of server if it has no credential, and otherwise the zero value.
func getUnauthenticatedService(server *v1alpha1.ToolServer) v1alpha1.ServiceRef {
	if server != nil {
		if endpoint := server.Spec.UnauthenticatedEndpoint(); endpoint != nil && endpoint.ServiceRef != nil {
			return *endpoint.ServiceRef
		}
	}
	return v1alpha1.ServiceRef{}
}
