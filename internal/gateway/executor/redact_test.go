package executor

import (
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
)

func TestArgumentThatWasSensitiveOnlyAtAdmissionNeedsRedaction(t *testing.T) {
	for name, stamped := range map[string][]string{"no sensitive argument": nil, "one sensitive argument": {"id"}} {
		runWithFixture(t, name, func(f *fixture) {
			invocation := f.buildInvocation("call", "delete", deleteArguments)
			invocation.Spec.Stamp.SensitiveArguments = stamped
			f.createObject(invocation)
			f.expectResult("call", v1alpha1.ReasonApprovalRequired, "PendingApproval", "dry run")
			cached := f.executor.options.Watched.Invocations.GetInvocation(client.ObjectKeyFromObject(invocation))
			if actual, expected := f.executor.needsRedaction(cached), stamped != nil; actual != expected {
				f.t.Errorf("needsRedaction is %t, expected %t", actual, expected)
			}
		})
	}
}
