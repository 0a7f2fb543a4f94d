package controllers

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
)

const (
	// conflictDelay is the requeue delay after a race. It gives a stale cache time to catch up.
	conflictDelay = 100 * time.Millisecond
	// recheckDelay is the requeue delay for a problem whose fix no watch reports, such as an exceeded ResourceQuota.
	recheckDelay = 5 * time.Second
)

// buildResult returns the result of a reconcile that ended with err. After a race it requeues without an error, so
// that the race is neither logged nor backed off. Without an error, it requeues after requeueAfter unless that is zero.
func buildResult(requeueAfter time.Duration, err error) (ctrl.Result, error) {
	switch {
	case isRaceError(err):
		return ctrl.Result{RequeueAfter: conflictDelay}, nil
	case err != nil:
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: requeueAfter}, nil
}

// isRaceError reports whether err means that the cache was stale, or that another writer was first.
func isRaceError(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}
