package webhooks

import (
	"k8s.io/apimachinery/pkg/api/equality"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/sensitive"
)

// redactUpdate applies the stored status.redaction to an update. The gateway sends an empty patch to trigger it, so
// the arguments keep their field manager. Applying the original manifest again then changes nothing.
func redactUpdate(request *admissionRequest[v1alpha1.ToolInvocation]) {
	invocation := request.object
	invocation.UID = request.old.UID // A replacement from a manifest may have none.
	if !sensitive.RedactInvocation(invocation, request.old.Status.Redaction) {
		return
	}
	if len(invocation.Annotations) > 0 {
		request.patch = append(request.patch, patchOperation{"add", "/metadata/annotations", invocation.Annotations})
	}
	if invocation.Spec.Arguments != nil {
		request.patch = append(request.patch, patchOperation{"add", "/spec/arguments", invocation.Spec.Arguments})
	} else {
		request.patch = append(request.patch, patchOperation{"add", "/spec/argumentsJSON", invocation.Spec.ArgumentsJSON})
	}
}

// isRedactionOf reports whether updated's spec is that of stored with stored's status.redaction applied.
func isRedactionOf(updated, stored *v1alpha1.ToolInvocation) bool {
	expected, actual := stored.DeepCopy(), updated.DeepCopy()
	// The API server re-encodes spec.arguments, so they are compared by digest.
	if !sensitive.RedactInvocation(expected, stored.Status.Redaction) || sensitive.DigestArguments(expected) != sensitive.DigestArguments(actual) {
		return false
	}
	actual.Spec.Arguments, actual.Spec.ArgumentsJSON = expected.Spec.Arguments, expected.Spec.ArgumentsJSON
	return equality.Semantic.DeepEqual(actual.Spec, expected.Spec)
}
