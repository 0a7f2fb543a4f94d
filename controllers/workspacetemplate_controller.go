package controllers

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/sandbox"
)

// +kubebuilder:rbac:groups=sallyport.dev,resources=workspacetemplates,verbs=get;list;watch
// +kubebuilder:rbac:groups=sallyport.dev,resources=workspacetemplates/status,verbs=patch

// templateReconciler maintains the warm pool of each WorkspaceTemplate.
type templateReconciler struct {
	client    kubeClient
	sandboxes *sandboxManager
	status    statusWriter
}

func (r *templateReconciler) setupWithManager(mgr ctrl.Manager) error {
	b := ctrl.NewControllerManagedBy(mgr).For(&v1alpha1.WorkspaceTemplate{}, specChanged).
		Watches(&corev1.Secret{}, r.client.enqueueByIndex(&v1alpha1.WorkspaceTemplateList{}, secretRefIndex))
	return r.sandboxes.addWatches(b, &v1alpha1.WorkspaceTemplateList{}, sandbox.PoolLabel).Complete(r)
}

// Reconcile resizes the warm pool of one WorkspaceTemplate and writes its status. The garbage collector deletes the
// pool of a deleted template.
func (r *templateReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	stored, err := getObject[v1alpha1.WorkspaceTemplate](ctx, request.NamespacedName, r.client)
	if stored == nil || isDeleting(stored) {
		return ctrl.Result{}, err
	}
	template := stored.DeepCopy()
	result, err := convertRejectionToState(r.reconcileTemplate(ctx, template))
	if err != nil {
		return buildResult(0, err)
	}
	return buildResult(result.getRequeueDelay(), r.status.patchReadiness(ctx, stored, template, &template.Status.Health, result))
}

func (r *templateReconciler) reconcileTemplate(ctx context.Context, template *v1alpha1.WorkspaceTemplate) (state, error) {
	problem, err := r.reconcilePool(ctx, template)
	if err != nil {
		return state{}, err
	}
	secretProblem, err := r.client.checkSecrets(ctx, template.Namespace, template.Spec.SecretKeyRefs())
	// The template is Ready while its pool refills, because a workspace can start without a warm sandbox.
	usable := newReadyState(v1alpha1.ReadyReasonUsable, "workspaces can use the template")
	if template.Spec.Warm > 0 {
		usable.message = fmt.Sprintf("%d of %d warm pods are ready", template.Status.Warm, template.Spec.Warm)
	}
	return *cmp.Or(secretProblem, problem, &usable), err
}

// reconcilePool creates and deletes sandboxes to match spec.warm, and sets status.warm to the number that are ready. It
// returns the first warning state of any sandbox, or nil, and creates no further sandboxes after one.
func (r *templateReconciler) reconcilePool(ctx context.Context, template *v1alpha1.WorkspaceTemplate) (problem *state, err error) {
	size := int(template.Spec.Warm)
	pool, err := listServiceAccounts(ctx, r.client, template, sandbox.PoolLabel)
	if err == nil && len(pool) != size {
		pool, err = listServiceAccounts(ctx, r.client.apiReader, template, sandbox.PoolLabel) // The cache may lack the newest ServiceAccounts.
	}
	if err != nil {
		return nil, err
	}
	template.Status.Warm = 0
	for i := 0; i < len(pool) || i < size && problem == nil; i++ {
		if i == len(pool) {
			account := sandbox.NewServiceAccount(template.Namespace, sandbox.GenerateName(template.Name, rand.Text()), sandbox.NewPoolOwner(template))
			if err := r.client.createObject(ctx, account); err != nil {
				return nil, err
			}
			pool = append(pool, account)
		}
		result, err := convertRejectionToState(r.reconcileWarmSandbox(ctx, template, pool[i], i >= size))
		switch {
		case err != nil:
			return nil, err
		case result.conditionType == v1alpha1.ConditionReady:
			template.Status.Warm++
		case result.isWarning:
			problem = cmp.Or(problem, &result)
		}
	}
	return problem, nil
}

// reconcileWarmSandbox starts the pod of account's sandbox, and returns its state. It deletes the sandbox instead if
// isSurplus is true, or if the pod is outdated or has failed.
func (r *templateReconciler) reconcileWarmSandbox(ctx context.Context, template *v1alpha1.WorkspaceTemplate, account *corev1.ServiceAccount, isSurplus bool) (state, error) {
	spec := template.Spec.Sandbox
	pod, err := r.sandboxes.getPod(ctx, client.ObjectKeyFromObject(account))
	if err != nil {
		return state{}, err
	}
	if isSurplus || pod != nil && (pod.Labels[sandbox.RevisionLabel] != sandbox.ComputeRevision(spec) || r.sandboxes.needsReplacement(pod)) {
		return stoppingState, r.deleteWarmSandbox(ctx, account, pod)
	}
	notReady, err := r.sandboxes.ensureSupportingObjects(ctx, account, spec, pod)
	switch {
	case err != nil:
		return state{}, err
	case pod != nil && sandbox.HasIntegrityGate(pod) && !isDeleting(pod):
		return r.sandboxes.resumeGatedPod(ctx, sandbox.NewPod(account, sandbox.NewPoolOwner(template), spec, r.sandboxes.sidecar))
	case pod != nil:
		return computePodState(pod), nil
	case notReady != nil:
		return *notReady, nil
	}
	pod = sandbox.NewPod(account, sandbox.NewPoolOwner(template), spec, r.sandboxes.sidecar)
	if problem, err := r.sandboxes.checkPodPrerequisites(ctx, pod, spec); problem != nil || err != nil {
		return *cmp.Or(problem, &startingState), err
	}
	_, result, err := r.sandboxes.createPod(ctx, pod)
	return result, err
}

// deleteWarmSandbox deletes account and then pod, which may be nil. It fails with a conflict if a workspace has claimed
// the sandbox since account was read.
func (r *templateReconciler) deleteWarmSandbox(ctx context.Context, account *corev1.ServiceAccount, pod *corev1.Pod) error {
	if err := r.client.Delete(ctx, account, client.Preconditions{ResourceVersion: &account.ResourceVersion}); err != nil {
		return wrapObjectError(err, "delete", account, account.Name)
	}
	logWrite(ctx, "Deleted object", account)
	if pod == nil {
		return nil
	}
	return r.client.deleteObject(ctx, pod)
}
