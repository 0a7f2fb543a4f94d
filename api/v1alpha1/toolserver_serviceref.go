package v1alpha1

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// ValidateService returns an error unless service exposes r.Port and routes only to pods of its own namespace.
// The gateway does not apply its address guard to a serviceRef, so no other kind of Service is safe to call.
func (r *ServiceRef) ValidateService(service *corev1.Service) error {
	isReferencedPort := func(port corev1.ServicePort) bool {
		return port.Port == r.Port && cmp.Or(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP
	}
	switch spec := &service.Spec; {
	case spec.Type == corev1.ServiceTypeExternalName:
		return errors.New("it is an ExternalName; give the ToolServer a url instead")
	case len(spec.Selector) == 0:
		return errors.New("it has no selector; give the ToolServer a url instead")
	case spec.ClusterIP == "" || spec.ClusterIP == corev1.ClusterIPNone:
		return errors.New("it is headless; name a Service that has a cluster IP")
	case !slices.ContainsFunc(spec.Ports, isReferencedPort):
		return fmt.Errorf("it has no TCP port %d", r.Port)
	}
	return nil
}
