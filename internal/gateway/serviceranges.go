package gateway

import (
	"context"
	"fmt"
	"net/netip"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	networkingv1 "k8s.io/client-go/kubernetes/typed/networking/v1"
	"k8s.io/client-go/rest"

	"sallyport.dev/sallyport/internal/gateway/netguard"
)

// +kubebuilder:rbac:groups=networking.k8s.io,resources=servicecidrs,verbs=list

// ListServiceRanges returns the cluster's Service CIDRs, which need not be private ranges. It returns none before
// Kubernetes 1.33, which added the ServiceCIDR API.
func ListServiceRanges(ctx context.Context, config *rest.Config) ([]netip.Prefix, error) {
	networking, err := networkingv1.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("failed to create the ServiceCIDR client: %w", err)
	}
	list, err := networking.ServiceCIDRs().List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("failed to list ServiceCIDRs: %w", err)
	}
	var ranges []string
	for _, item := range list.Items {
		ranges = append(ranges, item.Spec.CIDRs...)
	}
	return netguard.ParseRanges(ranges...)
}
