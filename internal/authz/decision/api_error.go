package decision

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz"
)

// causeField identifies the StatusCause of an API error that holds a reason code.
const causeField = "sallyport.dev/reason"

// Err returns the denial r as an *authz.Error. The caller must have checked that r is a denial.
func (r Result) Err() error {
	return &authz.Error{Reason: r.Reason, Message: r.Message, RetryAfter: r.RetryAfter}
}

// ToAPIStatus returns the denial r as the Forbidden status of an admission response, which the API server relays to its client.
func (r Result) ToAPIStatus() *metav1.Status {
	status := apierrors.NewForbidden(schema.GroupResource{}, "", r.Err()).ErrStatus
	status.Message = r.String()
	status.Details.Causes = []metav1.StatusCause{{Field: causeField, Type: metav1.CauseType(r.Reason), Message: r.Message}}
	return &status
}

// FindDenial returns the denial in err's chain: an *authz.Error, or an API error that holds the Status of a denial.
func FindDenial(err error) (Result, bool) {
	if denial, ok := errors.AsType[*authz.Error](err); ok {
		return Result{Decision: v1alpha1.Deny, Reason: denial.Reason, Message: denial.Message, RetryAfter: denial.RetryAfter}, true
	}
	if statusErr, ok := errors.AsType[*apierrors.StatusError](err); ok && statusErr.ErrStatus.Details != nil {
		for _, cause := range statusErr.ErrStatus.Details.Causes {
			if cause.Field == causeField {
				return NewDenial(v1alpha1.Reason(cause.Type), "%s", cause.Message), true
			}
		}
	}
	return Result{}, false
}
