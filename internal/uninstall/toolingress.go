package uninstall

import (
	"context"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/sandbox"
)

// deleteToolIngressPolicies restores the ingress of users' tool servers. With no manager, such a policy would keep
// the pods closed to every client.
func (u Uninstaller) deleteToolIngressPolicies(ctx context.Context) error {
	selector, err := labels.Parse(sandbox.ManagedLabel + "=true," + v1alpha1.ToolServiceLabel)
	if err != nil {
		return err
	}
	return u.forEachObject(ctx, u.deleteObject, []client.ListOption{client.MatchingLabelsSelector{Selector: selector}}, &networkingv1.NetworkPolicyList{})
}
