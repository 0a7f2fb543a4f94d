package controllers

import (
	"context"
	"fmt"
	"strings"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/decision"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

// +kubebuilder:rbac:groups=sallyport.dev,resources=toolgrants,verbs=get;list;watch
// +kubebuilder:rbac:groups=sallyport.dev,resources=toolgrants/status,verbs=patch

const maxWarnings = 32

// grantReconciler reports whether the rules of a ToolGrant are valid and match the tools of its ToolServer. Decisions
// do not depend on the status.
type grantReconciler struct {
	client kubeClient
	status statusWriter
	now    func() time.Time
}

func (r *grantReconciler) setupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).For(&v1alpha1.ToolGrant{}, specChanged).
		Watches(&v1alpha1.ToolServer{}, r.client.enqueueByIndex(&v1alpha1.ToolGrantList{}, serverRefIndex), specChanged).Complete(r)
}

// Reconcile writes the conditions and warnings of one ToolGrant, and requeues it for its expiry time.
func (r *grantReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	stored, err := getObject[v1alpha1.ToolGrant](ctx, request.NamespacedName, r.client)
	if stored == nil || isDeleting(stored) {
		return ctrl.Result{}, err
	}
	server, err := getObject[v1alpha1.ToolServer](ctx, client.ObjectKey{Namespace: stored.Namespace, Name: stored.Spec.ServerRef.Name}, r.client)
	if err != nil {
		return buildResult(0, err)
	}
	grant, now := stored.DeepCopy(), r.now()
	var result state
	result, grant.Status.Warnings = computeGrantState(decision.NewGrant(stored), server, now)
	var untilExpiry time.Duration
	if grant.Spec.ExpiresAt != nil {
		untilExpiry = max(0, grant.Spec.ExpiresAt.Sub(now))
	}
	return buildResult(untilExpiry, r.status.patchReadiness(ctx, stored, grant, &grant.Status.Health, result))
}

func computeGrantState(grant *decision.Grant, server *v1alpha1.ToolServer, now time.Time) (result state, warnings []string) {
	if errs := grant.Validate(); len(errs) > 0 {
		return newStalledState(v1alpha1.ReadyReasonInvalid, errs.ToAggregate().Error()), nil
	}
	// Expiry is intended, so an expired grant is Ready and does not fail a GitOps sync.
	if grant.IsExpired(now) {
		return newReadyState(v1alpha1.ReadyReasonExpired, "expired, and allows nothing"), nil
	}
	if server == nil {
		return newBlockedState(v1alpha1.ReadyReasonServerNotFound, fmt.Sprintf("ToolServer %s does not exist; apply it in this namespace", grant.Spec.ServerRef.Name)), nil
	}
	mismatches, overrides := grant.CheckAgainstServer(decision.NewServer(server))
	for _, override := range overrides[:min(len(overrides), maxWarnings)] {
		warnings = append(warnings, strictjson.TruncateText(override, maxMessageBytes))
	}
	switch {
	case len(mismatches) > 0:
		return newBlockedState(v1alpha1.ReadyReasonRuleMismatch, strings.Join(mismatches, "; ")), warnings
	case grant.SelectsNone():
		return newReadyState(v1alpha1.ReadyReasonNoWorkspaces, "spec.workspaces is empty, so it allows nothing"), warnings
	case len(warnings) > 0:
		return newReadyState(v1alpha1.ReadyReasonInForce, "in force; "+warnings[0]), warnings
	}
	return newReadyState(v1alpha1.ReadyReasonInForce, "in force"), nil
}
