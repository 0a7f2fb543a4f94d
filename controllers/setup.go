// Package controllers implements the manager's reconcilers.
//
// A sandbox is the pod of an agent together with its ServiceAccount, NetworkPolicy, Role, RoleBinding and ConfigMap.
// The AgentWorkspace and WorkspaceTemplate reconcilers create sandboxes through sandboxManager, and sandboxReconciler
// deletes a pod that has lost its network isolation. Three reconcilers handle ToolServers: for readiness, for the
// instances of a stdio server, and for the ingress policy. The ToolGrant and AgentPolicy reconcilers only write
// status, and secretAccessReconciler maintains the gateway's RBAC permissions for Secrets.
package controllers

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/internal/sandbox/integrity"
)

// Options configures the reconcilers.
type Options struct {
	SidecarImage      string
	SidecarPullPolicy corev1.PullPolicy
	// WithoutNodeAgent makes each sidecar's start gate probe the routes out of its pod, instead of requiring the pod
	// firewall.
	WithoutNodeAgent bool
	// AllowedPodMutations lists the fields that admission may change in a pod, in addition to the built-in harmless
	// ones.
	AllowedPodMutations integrity.Allowlist

	// Namespace is the namespace of GatewayService and GatewayServiceAccount.
	Namespace             string
	GatewayService        string
	GatewayServiceAccount string

	// CABundles returns the PEM bundles that verify the gateway's serving certificate and the certificates that the
	// egress proxy issues. It is polled every few seconds, so it should do no I/O. No sandbox starts while either
	// bundle is empty.
	CABundles func() (gateway, egress []byte)
}

// Setup registers the field indexes and every reconciler with mgr, whose cache must have been created with
// NewCacheOptions.
func Setup(mgr ctrl.Manager, options Options) error {
	if err := addIndexes(context.Background(), mgr.GetFieldIndexer()); err != nil {
		return err
	}
	kube := kubeClient{Client: mgr.GetClient(), apiReader: mgr.GetAPIReader()}
	status := statusWriter{client: mgr.GetClient(), recorder: mgr.GetEventRecorder("sallyport")}
	sandboxes := &sandboxManager{
		client:  kube,
		gateway: &gatewayWatcher{apiReader: kube.apiReader, options: options},
		sidecar: sandbox.Sidecar{Image: options.SidecarImage, PullPolicy: options.SidecarPullPolicy},
		now:     time.Now,

		allowedMutations: options.AllowedPodMutations,
	}
	gatewayAccount := client.ObjectKey{Namespace: options.Namespace, Name: options.GatewayServiceAccount}
	return errors.Join(
		mgr.Add(sandboxes.gateway),
		(&workspaceReconciler{client: kube, sandboxes: sandboxes, status: status}).setupWithManager(mgr),
		(&templateReconciler{client: kube, sandboxes: sandboxes, status: status}).setupWithManager(mgr),
		(&sandboxReconciler{client: kube, sandboxes: sandboxes}).setupWithManager(mgr),
		(&serverReconciler{client: kube, status: status}).setupWithManager(mgr),
		(&instanceReconciler{client: kube, status: status, now: time.Now}).setupWithManager(mgr),
		(&ingressReconciler{client: kube, status: status, gatewayNamespace: options.Namespace}).setupWithManager(mgr),
		(&grantReconciler{client: kube, status: status, now: time.Now}).setupWithManager(mgr),
		(&policyReconciler{client: kube, status: status, now: time.Now}).setupWithManager(mgr),
		(&secretAccessReconciler{client: kube, gatewayAccount: gatewayAccount}).setupWithManager(mgr),
	)
}

// NewCacheOptions returns options that restrict the cache of built-in kinds to labeled objects, so that the manager's
// memory does not grow with unrelated objects. NetworkPolicies are all cached, because any of them can select a
// sandbox.
func NewCacheOptions() cache.Options {
	managed := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{sandbox.ManagedLabel: "true"})}
	return cache.Options{
		DefaultTransform: cache.TransformStripManagedFields(),
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Pod{}:                   managed,
			&corev1.ServiceAccount{}:        managed,
			&corev1.Service{}:               managed,
			&corev1.ConfigMap{}:             managed,
			&corev1.PersistentVolumeClaim{}: managed,
			&rbacv1.Role{}:                  managed,
			&rbacv1.RoleBinding{}:           managed,
			&corev1.Secret{}:                {Label: labels.SelectorFromSet(labels.Set{v1alpha1.CredentialLabel: "true"})},
		},
	}
}
