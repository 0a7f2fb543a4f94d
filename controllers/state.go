package controllers

import (
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// maxMessageBytes is the API server's limit on the note of an Event.
const maxMessageBytes = 1024

// state is the outcome of a reconcile, which statusWriter publishes as kstatus conditions. A function that checks a
// prerequisite returns a *state, which is nil if the prerequisite is met.
type state struct {
	// conditionType is the one of Ready, Reconciling and Stalled that is true.
	conditionType   string
	reason, message string
	// isWarning is true if a problem prevents the object from becoming ready.
	isWarning bool
}

// newReadyState returns the state of an object that matches its spec.
func newReadyState(reason, message string) state {
	return state{conditionType: v1alpha1.ConditionReady, reason: reason, message: message}
}

// newReconcilingState returns the state of an object that is progressing normally towards being ready.
func newReconcilingState(reason, message string) state {
	return state{conditionType: v1alpha1.ConditionReconciling, reason: reason, message: message}
}

// newBlockedState returns the state of an object that waits for a dependency, which may be in the same batch of
// manifests. Its condition is Reconciling, so GitOps tools keep waiting.
func newBlockedState(reason, message string) state {
	return state{conditionType: v1alpha1.ConditionReconciling, reason: reason, message: message, isWarning: true}
}

// newStalledState returns the state of an object that cannot become ready until a user intervenes. GitOps tools stop
// waiting and report a failure.
func newStalledState(reason, message string) state {
	return state{conditionType: v1alpha1.ConditionStalled, reason: reason, message: message, isWarning: true}
}

// getRequeueDelay returns recheckDelay for a warning, and otherwise zero. A warning is polled because no watch reports
// a change of a ResourceQuota, or of a Secret without the credential label.
func (s state) getRequeueDelay() time.Duration {
	if s.isWarning {
		return recheckDelay
	}
	return 0
}

// toCondition returns a true condition of conditionType with the reason and the truncated message of s.
func (s state) toCondition(conditionType string, generation int64) metav1.Condition {
	if len(s.message) > maxMessageBytes {
		s.message = strings.ToValidUTF8(s.message[:maxMessageBytes-len("…")], "") + "…"
	}
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: s.reason, Message: s.message, ObservedGeneration: generation}
}

// convertRejectionToState returns a blocked state if err is a rejection by the API server, for example by a
// ResourceQuota. Otherwise it returns s and err unchanged.
func convertRejectionToState(s state, err error) (state, error) {
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err) {
		return newBlockedState(v1alpha1.ReadyReasonRefused, err.Error()), nil
	}
	return s, err
}
