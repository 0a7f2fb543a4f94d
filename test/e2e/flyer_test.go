package e2e

import (
	"testing"

	"sallyport.dev/sallyport/test/flyer"
	"sallyport.dev/sallyport/test/testenv"
)

func TestUntrustedFlyerGainsNoAuthority(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	testenv.RequireNoError(t, flyer.Run(t.Context(), f.Cluster, f.Namespace, t.Output()))
}
