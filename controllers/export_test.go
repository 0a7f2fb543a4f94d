package controllers

import (
	"context"
	"time"

	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/sandbox"
)

// The tests that use test/harness are in package controllers_test, because the harness imports this package.
// This file exports what they need.

const (
	IdleSinceAnnotation = idleSinceAnnotation
	SubjectAnnotation   = subjectAnnotation
	MinEphemeralTTL     = minEphemeralTTL
)

var IsRunningWithoutIsolation = isRunningWithoutIsolation

// NewWorkspaceReconciler returns an AgentWorkspace reconciler that runs outside a manager. It uses cachedClient in
// place of the manager's client, and apiClient for uncached reads and status writes.
func NewWorkspaceReconciler(ctx context.Context, cachedClient, apiClient client.Client, options Options) (reconcile.Reconciler, error) {
	objects := kubeClient{Client: cachedClient, apiReader: apiClient}
	gateway := &gatewayWatcher{apiReader: apiClient, options: options}
	sidecar := sandbox.Sidecar{Image: options.SidecarImage, PullPolicy: options.SidecarPullPolicy}
	return &workspaceReconciler{
		client:    objects,
		sandboxes: &sandboxManager{client: objects, gateway: gateway, sidecar: sidecar, now: time.Now},
		status:    statusWriter{client: apiClient, recorder: &events.FakeRecorder{}},
	}, gateway.refreshGateway(ctx)
}

// DescribeSecretProblem returns the status message for a ref that cannot be used in namespace, or "" if it can.
func DescribeSecretProblem(ctx context.Context, apiClient client.Client, namespace string, ref v1alpha1.SecretKeyRef) (string, error) {
	problem, err := kubeClient{Client: apiClient, apiReader: apiClient}.checkSecrets(ctx, namespace, []v1alpha1.SecretKeyRef{ref})
	if problem == nil {
		return "", err
	}
	return problem.message, err
}
