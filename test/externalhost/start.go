package externalhost

import (
	"net"
	"net/http"
	"testing"

	"sallyport.dev/sallyport/test/testenv"
)

// Start serves handler over HTTPS on the development cluster's outside host until t ends, and returns the port.
func Start(t testing.TB, handler http.Handler) int {
	t.Helper()
	testenv.RequirePrerequisites(t, testenv.CheckDevNode)
	listener, err := testenv.ListenOutside(t.Context(), ":0")
	testenv.RequireNoError(t, err)
	t.Cleanup(ServeTLS(listener, handler))
	return listener.Addr().(*net.TCPAddr).Port
}
