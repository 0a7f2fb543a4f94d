package controllers

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sandbox"
)

// urgentGraceSeconds is the shortest grace period for which the API server still waits for the kubelet to stop a pod.
const urgentGraceSeconds = 1

// sandboxReconciler ensures that no sandbox pod runs without network isolation. It reads only the pod and the
// NetworkPolicies to decide that, so it also covers a sandbox whose owner is deleted or fails to reconcile.
type sandboxReconciler struct {
	client    kubeClient
	sandboxes *sandboxManager
}

func (r *sandboxReconciler) setupWithManager(mgr ctrl.Manager) error {
	enqueuePod := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, workspace client.Object) []ctrl.Request {
		return newRequests(workspace.GetNamespace(), workspace.(*v1alpha1.AgentWorkspace).Status.Identity.PodName)
	})
	return ctrl.NewControllerManagedBy(mgr).Named("sandbox").
		WithOptions(controller.Options{MaxConcurrentReconciles: maxConcurrentReconciles}).
		For(&corev1.Pod{}).
		Watches(&networkingv1.NetworkPolicy{}, enqueueByLabel(sandbox.NameLabel)).
		Watches(&networkingv1.NetworkPolicy{}, r.client.enqueueAllInNamespace(&corev1.PodList{}), nonSandboxPolicies).
		Watches(&v1alpha1.AgentWorkspace{}, enqueuePod).
		Complete(r)
}

// Reconcile deletes a pod that has lost its network isolation, or whose NetworkPolicy is being deleted. Once the pod
// has stopped, it removes the finalizer from the pod, and then from the NetworkPolicy.
func (r *sandboxReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	return buildResult(0, r.reconcilePod(ctx, request.NamespacedName))
}

func (r *sandboxReconciler) reconcilePod(ctx context.Context, key client.ObjectKey) error {
	policy, err := getObject[networkingv1.NetworkPolicy](ctx, key, r.client)
	if err != nil {
		return err
	}
	isPolicyDeleting := policy != nil && isDeleting(policy)
	readers := []client.Reader{r.client}
	if isPolicyDeleting {
		readers = append(readers, r.client.apiReader)
	}
	pod, err := getObject[corev1.Pod](ctx, key, readers...)
	switch {
	case err != nil:
		return err
	case pod == nil && isPolicyDeleting:
		return r.client.removeFinalizer(ctx, policy)
	case pod == nil || pod.Labels[sandbox.NameLabel] != pod.Name:
		return nil
	case sandbox.IsAwaitingFinalizers(pod):
		return r.finalizePod(ctx, pod)
	}

	conflict, err := r.sandboxes.checkConflictingPolicies(ctx, pod)
	switch {
	case err != nil:
		return err
	case (conflict != nil || isRunningWithoutIsolation(pod)) && !sandbox.IsTerminated(pod) && ptr.Deref(pod.DeletionGracePeriodSeconds, urgentGraceSeconds+1) > urgentGraceSeconds:
		ctrl.LoggerFrom(ctx).Info("Stopping a pod whose network is not isolated", "hasConflictingPolicy", conflict != nil)
		return r.client.deleteObject(ctx, pod, client.GracePeriodSeconds(urgentGraceSeconds))
	case isPolicyDeleting && !isDeleting(pod):
		ctrl.LoggerFrom(ctx).Info("Stopping a pod whose NetworkPolicy is being deleted")
		return r.client.deleteObject(ctx, pod)
	}
	return nil
}

// isRunningWithoutIsolation reports whether the sidecar restarted after the agent started, and then failed its
// isolation check. The start gate blocks only an agent that has not yet started.
func isRunningWithoutIsolation(pod *corev1.Pod) bool {
	sidecar := getContainerStatus(pod, sandbox.SidecarContainer)
	last, agent := getLastTermination(sidecar), getContainerStatus(pod, sandbox.AgentContainer).State.Running
	return agent != nil && last != nil && last.ExitCode == protocol.ExitNotIsolated && last.StartedAt.After(agent.StartedAt.Time)
}

// finalizePod removes the finalizer of pod once its workspace no longer names it in the status. By then, the workspace
// has recorded how the pod ended.
func (r *sandboxReconciler) finalizePod(ctx context.Context, pod *corev1.Pod) error {
	key := client.ObjectKey{Namespace: pod.Namespace, Name: pod.Labels[sandbox.WorkspaceLabel]}
	workspace, err := getObject[v1alpha1.AgentWorkspace](ctx, key, r.client)
	if err != nil || workspace != nil && !isDeleting(workspace) && workspace.Status.Identity.PodName == pod.Name {
		return err
	}
	return r.client.removeFinalizer(ctx, pod)
}
