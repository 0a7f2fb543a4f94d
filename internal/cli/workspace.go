package cli

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// getWorkspaceWithPod returns the named workspace, or an error that says why it has no pod.
func (c *cluster) getWorkspaceWithPod(ctx context.Context, name string) (*v1alpha1.AgentWorkspace, error) {
	var workspace v1alpha1.AgentWorkspace
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.namespace, Name: name}, &workspace); err != nil {
		return nil, err
	}
	if workspace.Status.Identity.PodName == "" {
		return nil, fmt.Errorf("workspace %s has no pod: %s", name, getReadyCondition(&workspace).Message)
	}
	return &workspace, nil
}

// getRunningWorkspace returns the named workspace if it is Ready, so that commands can run in its pod.
func (c *cluster) getRunningWorkspace(ctx context.Context, name string) (*v1alpha1.AgentWorkspace, error) {
	workspace, err := c.getWorkspaceWithPod(ctx, name)
	if err == nil && workspace.Status.Phase != v1alpha1.WorkspaceReady {
		return nil, fmt.Errorf("workspace %s is %s: %s", name, workspace.Status.Phase, getReadyCondition(workspace).Message)
	}
	return workspace, err
}

// watchWorkspace passes each version of a workspace after initial to isDone, and returns the first for which that is true.
func (c *cluster) watchWorkspace(ctx context.Context, initial *v1alpha1.AgentWorkspace, isDone func(*v1alpha1.AgentWorkspace) bool) (*v1alpha1.AgentWorkspace, error) {
	listWatch := &cache.ListWatch{WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		return c.Watch(ctx, &v1alpha1.AgentWorkspaceList{}, &client.ListOptions{
			Namespace: initial.Namespace, FieldSelector: fields.OneTermEqualSelector("metadata.name", initial.Name), Raw: &options,
		})
	}}
	last, err := watchtools.Until(ctx, initial.ResourceVersion, listWatch, func(event watch.Event) (bool, error) {
		workspace, ok := event.Object.(*v1alpha1.AgentWorkspace)
		switch {
		case !ok:
			return false, fmt.Errorf("failed to watch workspace %s: %v", initial.Name, event.Object)
		case isDone(workspace):
			return true, nil
		case event.Type == watch.Deleted:
			return false, fmt.Errorf("workspace %s was deleted", initial.Name)
		}
		return false, nil
	})
	if err != nil {
		return nil, errors.Join(context.Cause(ctx), err)
	}
	return last.Object.(*v1alpha1.AgentWorkspace), nil
}

// getReadyCondition returns the Ready condition of workspace, or a placeholder if it has none yet.
func getReadyCondition(workspace *v1alpha1.AgentWorkspace) metav1.Condition {
	if ready := meta.FindStatusCondition(workspace.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
		return *ready
	}
	return metav1.Condition{Message: "the manager has not reconciled it yet"}
}

func getPodKey(workspace *v1alpha1.AgentWorkspace) client.ObjectKey {
	return client.ObjectKey{Namespace: workspace.Namespace, Name: workspace.Status.Identity.PodName}
}
