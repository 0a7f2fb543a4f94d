package controllers

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// statusWriter publishes the state of an object as status conditions, Events and log lines. Every reconciler writes
// status through it.
type statusWriter struct {
	client   client.Client
	recorder events.EventRecorder
}

// patchReadiness sets the Ready, Reconciling and Stalled conditions in health, which is part of desired's status,
// to s. It then patches every status field in which desired differs from stored. If the reason changed, it logs s
// and records an Event.
func (w statusWriter) patchReadiness(ctx context.Context, stored, desired client.Object, health *v1alpha1.Health, s state) error {
	isTransition := getReason(health, v1alpha1.ConditionReady) != s.reason
	condition := s.toCondition(s.conditionType, desired.GetGeneration())
	health.SetReadiness(condition)
	isPatched, err := w.patchStatus(ctx, stored, desired)
	if isPatched && isTransition {
		logTransition(ctx, condition)
		w.recordEvent(desired, condition, s.isWarning)
	}
	return err
}

// patchServerCondition sets the condition of conditionType on stored to s, or removes it if s is nil. It is for
// the conditions of a ToolServer that do not affect Ready. The condition is true if s is a ready state. If the reason
// changed, it logs s, and records an Event if s is a warning.
func (w statusWriter) patchServerCondition(ctx context.Context, stored *v1alpha1.ToolServer, conditionType string, s *state) error {
	desired := stored.DeepCopy()
	if s == nil {
		meta.RemoveStatusCondition(&desired.Status.Conditions, conditionType)
		_, err := w.patchStatus(ctx, stored, desired)
		return err
	}
	isTransition := getReason(&stored.Status.Health, conditionType) != s.reason
	condition := s.toCondition(conditionType, desired.Generation)
	if s.conditionType != v1alpha1.ConditionReady {
		condition.Status = metav1.ConditionFalse
	}
	meta.SetStatusCondition(&desired.Status.Conditions, condition)
	isPatched, err := w.patchStatus(ctx, stored, desired)
	if isPatched && isTransition {
		logTransition(ctx, condition)
		if s.isWarning {
			w.recordEvent(desired, condition, true)
		}
	}
	return err
}

// patchStatus patches the status from stored to desired, unless they are equal or the object no longer exists. It
// fails with a conflict if stored is stale.
func (w statusWriter) patchStatus(ctx context.Context, stored, desired client.Object) (isPatched bool, err error) {
	if equality.Semantic.DeepEqual(stored, desired) {
		return false, nil
	}
	err = w.client.Status().Patch(ctx, desired, client.MergeFromWithOptions(stored, client.MergeFromWithOptimisticLock{}))
	if client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("failed to patch the status of %s %q: %w", getKind(stored), stored.GetName(), err)
	}
	return err == nil, nil
}

func (w statusWriter) recordEvent(object client.Object, condition metav1.Condition, isWarning bool) {
	eventType := corev1.EventTypeNormal
	if isWarning {
		eventType = corev1.EventTypeWarning
	}
	w.recorder.Eventf(object, nil, eventType, condition.Reason, "Reconcile", "%s", condition.Message)
}

func logTransition(ctx context.Context, condition metav1.Condition) {
	ctrl.LoggerFrom(ctx).Info("Condition changed",
		"type", condition.Type, "status", condition.Status, "reason", condition.Reason, "message", condition.Message)
}

// getReason returns the reason of the condition of conditionType, or "" if health has none.
func getReason(health *v1alpha1.Health, conditionType string) string {
	if condition := meta.FindStatusCondition(health.Conditions, conditionType); condition != nil {
		return condition.Reason
	}
	return ""
}
