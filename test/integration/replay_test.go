package integration

import (
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/testenv"
)

// A rebuilt cluster has no record of earlier invocations, so it sees each manifest as a first create.
func TestWriteThatCanBeAppliedAgainRequiresNotAfter(t *testing.T) {
	f := newFixture(t, "")
	const required = "spec.notAfter: Required value"
	for _, test := range []struct {
		name, tool, arguments    string
		objectName, generateName string
		hasNotAfter              bool
		expectedError            string
	}{
		{name: "write", tool: "write", arguments: `{}`, objectName: "call", expectedError: required},
		{name: "irreversible call", tool: "delete", arguments: deleteArguments, objectName: "call", expectedError: required},
		{name: "name that looks generated", tool: "write", arguments: `{}`, objectName: "call-x7k2p", generateName: "call-", expectedError: required},
		{name: "write with notAfter", tool: "write", arguments: `{}`, objectName: "call", hasNotAfter: true},
		{name: "generated name", tool: "write", arguments: `{}`, generateName: "call-"},
		{name: "read", tool: "read", arguments: `{}`, objectName: "call"},
		{name: "dry run", tool: "delete", arguments: `{}`, objectName: "call"},
	} {
		t.Run(test.name, func(t *testing.T) {
			invocation := f.newInvocation(test.objectName, test.tool, test.arguments)
			invocation.GenerateName = test.generateName
			if !test.hasNotAfter {
				invocation.Spec.NotAfter = nil
			}
			err := f.Create(t.Context(), invocation, client.DryRunAll)
			if test.expectedError == "" {
				testenv.RequireNoError(t, err)
			} else {
				expectError(t, err, test.expectedError)
			}
		})
	}
	// The agent's own write needs no notAfter.
	f.addReplica()
	f.callUntilReason(0, "write", `{}`, v1alpha1.ReasonCompleted)
}
