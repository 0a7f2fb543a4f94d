package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	defaultOperatorNamespace = "sallyport-system"
	// managerBindingName is the ClusterRoleBinding whose subject is the manager's ServiceAccount.
	managerBindingName = "sallyport-manager"
)

// addOperatorNamespaceFlag adds --operator-namespace to cmd.
func (a *app) addOperatorNamespaceFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.operatorNamespaceFlag, "operator-namespace", "",
		"Namespace in which Sallyport is installed; by default it is detected, or else "+defaultOperatorNamespace)
}

// findOperatorNamespace returns the namespace in which Sallyport is installed. It uses the first of
// --operator-namespace, the subject of the manager's ClusterRoleBinding, fallback and defaultOperatorNamespace.
// If the binding cannot be read, it returns the error together with the namespace that it would use without one.
func (a *app) findOperatorNamespace(ctx context.Context, c *cluster, fallback string) (string, error) {
	if a.operatorNamespaceFlag != "" {
		return a.operatorNamespaceFlag, nil
	}
	fallback = cmp.Or(fallback, defaultOperatorNamespace)
	binding, err := c.clientset.RbacV1().ClusterRoleBindings().Get(ctx, managerBindingName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && len(binding.Subjects) == 0:
		return fallback, nil
	case err != nil:
		return fallback, fmt.Errorf("failed to find the operator's namespace from ClusterRoleBinding %q: %w", managerBindingName, err)
	}
	return binding.Subjects[0].Namespace, nil
}
