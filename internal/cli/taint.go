package cli

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// taintWorkspace records source as the taint of workspace, unless it has one. A command calls it before it sends
// any input that the user has not marked as trusted.
func (a *app) taintWorkspace(ctx context.Context, c *cluster, workspace *v1alpha1.AgentWorkspace, source string) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		err := c.Get(ctx, client.ObjectKeyFromObject(workspace), workspace)
		if err != nil || metav1.HasAnnotation(workspace.ObjectMeta, v1alpha1.TaintedAnnotation) {
			return err
		}
		patch := client.MergeFromWithOptions(workspace.DeepCopy(), client.MergeFromWithOptimisticLock{})
		metav1.SetMetaDataAnnotation(&workspace.ObjectMeta, v1alpha1.TaintedAnnotation, source)
		if err = c.Patch(ctx, workspace, patch); err == nil {
			fmt.Fprintf(a.errOut, "workspace %s is now tainted\n", workspace.Name)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("failed to taint workspace %s, so no input was sent: %w", workspace.Name, err)
	}
	return nil
}
