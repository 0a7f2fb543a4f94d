// Package authz defines the error that carries a reason code. Its subpackages implement authorization, starting with
// package decision.
package authz

import (
	"fmt"
	"time"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// Error is a denial, or another failure that is reported to the requester with a reason code.
type Error struct {
	Reason v1alpha1.Reason
	// Message names the cause and the fix. It is safe to show to the agent.
	Message string
	// RetryAfter, if positive, is the delay after which the same request may succeed.
	RetryAfter time.Duration
}

// Errorf returns an Error with reason and a formatted message.
func Errorf(reason v1alpha1.Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Error returns "REASON: message".
func (e *Error) Error() string { return string(e.Reason) + ": " + e.Message }
