package integration

import (
	"fmt"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

func TestOnlyTheGatewayAddsOwnedRefs(t *testing.T) {
	f := newFixture(t, "")
	gateway := f.ImpersonateUser(harness.GatewayUser)
	setOwnedRefs := func(user *testenv.Cluster, entries string) error {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, v1alpha1.OwnedRefsAnnotation, entries)
		return user.Patch(t.Context(), f.getWorkspace(), client.RawPatch("application/merge-patch+json", patch))
	}
	testenv.RequireNoError(t, setOwnedRefs(gateway, "first second"))
	expectError(t, setOwnedRefs(f.Harness.Cluster, "first second third"), "only the gateway")
	testenv.RequireNoError(t, setOwnedRefs(f.Harness.Cluster, "second"))
}
