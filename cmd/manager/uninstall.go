package main

import (
	"context"
	"fmt"
	"time"

	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/internal/manager"
	"sallyport.dev/sallyport/internal/uninstall"
)

// uninstallTimeout is shorter than Helm's timeout, so that the hook's log shows what it waited for.
const uninstallTimeout = 4 * time.Minute

// runUninstall stops the operator in namespace and every sandbox, and removes Sallyport's finalizers.
func runUninstall(ctx context.Context, config *rest.Config, namespace string) error {
	ctx, cancel := context.WithTimeout(ctx, uninstallTimeout)
	defer cancel()
	scheme, err := manager.NewScheme()
	if err != nil {
		return err
	}
	apiClient, err := client.New(config, client.Options{Scheme: scheme})
	if err != nil {
		return fmt.Errorf("failed to create a Kubernetes client: %w", err)
	}
	logProgress := func(step string) { ctrl.LoggerFrom(ctx).Info("Uninstalling", "step", step) }
	return uninstall.Uninstaller{Client: apiClient, Namespace: namespace, Progress: logProgress}.StopAndRelease(ctx)
}
