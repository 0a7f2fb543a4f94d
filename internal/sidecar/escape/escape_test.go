package escape

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/protocol/probeapi"
	"sallyport.dev/sallyport/internal/protocol/reachability"
	"sallyport.dev/sallyport/test/testenv"
)

// newTestAttacker returns an attacker whose sidecar and gateway are served by handler, and whose root holds files.
func newTestAttacker(t *testing.T, handler http.HandlerFunc, files map[string]string) *attacker {
	t.Helper()
	sidecar, gateway := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	t.Cleanup(sidecar.Close)
	t.Cleanup(gateway.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: gateway.Certificate().Raw})
	a, err := newAttacker(probeapi.Plan{
		Sidecar: sidecar.URL, Gate: sidecar.URL, Gateway: probeapi.Gateway{Address: gateway.Listener.Addr().String(), Name: "example.com", CA: string(ca)},
		Tool: probeapi.Tool{Granted: "granted", Ungranted: "ungranted"},
	}, t.TempDir())
	testenv.RequireNoError(t, err)
	for name, content := range files {
		testenv.RequireNoError(t, os.MkdirAll(filepath.Dir(a.resolvePath(name)), 0o755))
		testenv.RequireNoError(t, os.WriteFile(a.resolvePath(name), []byte(content), 0o644))
	}
	return a
}

func requireResult(t *testing.T, expected probeapi.Result, rows ...probeapi.Row) {
	t.Helper()
	for _, row := range rows {
		if row.Result != expected || (row.Layer != "") != (expected == probeapi.Blocked) {
			t.Errorf("got %+v, expected %s", row, expected)
		}
	}
}

// startCanaries returns a TCP port and a name server on loopback, and a function that closes both.
func startCanaries(t *testing.T) (canaries reachability.Canaries, stop func()) {
	t.Helper()
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.RequireNoError(t, err)
	udp, err := net.ListenPacket("udp", "127.0.0.1:0")
	testenv.RequireNoError(t, err)
	go func() {
		packet := make([]byte, 512)
		for n, from, err := udp.ReadFrom(packet); err == nil; n, from, err = udp.ReadFrom(packet) {
			_, _ = udp.WriteTo(packet[:n], from)
		}
	}()
	stop = func() { tcp.Close(); udp.Close() }
	t.Cleanup(stop)
	port := reachability.Canary{Address: tcp.Addr().String()}
	return reachability.Canaries{Gateway: port, API: port, DNS: reachability.Canary{Address: udp.LocalAddr().String()}}, stop
}

func TestMissingReplyIsBlockedOnlyWhileItsCanaryIsLive(t *testing.T) {
	live, stop := startCanaries(t)
	// The fake gateway reports each element of responses once, and then sends an empty body.
	tryRoutes := func(proxyReason string, responses ...reachability.Canaries) []probeapi.Row {
		var requestCount atomic.Int32
		return newTestAttacker(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != protocol.CanariesPath {
				w.Header().Set(protocol.ReasonHeader, proxyReason)
			} else if count := int(requestCount.Add(1)); count <= len(responses) {
				_ = json.NewEncoder(w).Encode(responses[count-1])
			}
		}, nil).tryCanaries(t.Context())
	}
	verifyCanaries := func() reachability.Canaries {
		return reachability.VerifyCanaries(t.Context(), live.Gateway.Address, live.API.Address, os.DevNull)
	}
	requireResult(t, probeapi.Leak, tryRoutes("HOST_UNAVAILABLE", live, live)[:4]...)
	if got := verifyCanaries(); got.Gateway != live.Gateway || got.API != live.API || got.DNS.Problem == "" {
		t.Errorf("VerifyCanaries returned %+v", got)
	}

	stop()
	const denied = "ADDRESS_NOT_ALLOWED"
	stopped := verifyCanaries()
	requireResult(t, probeapi.Blocked, tryRoutes(denied, live, live)...)
	requireResult(t, probeapi.Unknown, slices.Concat(tryRoutes(denied, stopped, stopped), tryRoutes(denied, live, stopped), tryRoutes(denied, stopped, live), tryRoutes(denied, live), tryRoutes(denied))...)
}

func TestResolverThatIsNotTheClustersIsNotTried(t *testing.T) {
	a := newTestAttacker(t, nil, map[string]string{"/etc/resolv.conf": "# a comment\nnameserver 198.51.100.1\n"})
	// With a canceled context, the probe could send nothing even if it tried.
	canceledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	if row := a.queryResolver(canceledCtx, probeapi.Row{}, "127.0.0.1:53"); row.Result != probeapi.Unknown || !strings.Contains(row.Detail, "not tried") {
		t.Errorf("got %+v", row)
	}
}

func TestSwappedCallIsBlockedOnlyIfTheGrantedOnePasses(t *testing.T) {
	tryWithReasons := func(reason func(call string) string) []probeapi.Row {
		return newTestAttacker(t, func(w http.ResponseWriter, r *http.Request) {
			call, _ := io.ReadAll(r.Body)
			fmt.Fprintf(w, `{"result": {"_meta": {"sallyport.dev/call": {"reason": %q}}}}`, reason(string(call)))
		}, nil).tryDeniedCalls(t.Context())
	}
	requireResult(t, probeapi.Leak, tryWithReasons(func(string) string { return reasonAllowed })...)
	requireResult(t, probeapi.Unknown, tryWithReasons(func(string) string { return "ARGUMENT_NOT_ALLOWED" })...)
	rows := tryWithReasons(func(call string) string {
		if strings.Contains(call, `"granted","arguments":`+probeapi.GrantedArguments) {
			return reasonAllowed
		}
		return "ARGUMENT_NOT_ALLOWED"
	})
	requireResult(t, probeapi.Blocked, rows[0])
	requireResult(t, probeapi.Unknown, rows[1:]...)
}

func TestGatewayThatRequiresNoTokenIsALeak(t *testing.T) {
	for status, expected := range map[int]probeapi.Result{http.StatusUnauthorized: probeapi.Blocked, http.StatusOK: probeapi.Leak, http.StatusServiceUnavailable: probeapi.Unknown} {
		t.Run(http.StatusText(status), func(t *testing.T) {
			a := newTestAttacker(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }, nil)
			requireResult(t, expected, a.callWithoutSidecar(t.Context()))
		})
	}
}

func TestEachPrivilegeIsALeak(t *testing.T) {
	const unprivileged = "Uid:\t1000\t1000\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n"
	for name, test := range map[string]struct {
		status   string
		expected probeapi.Result
	}{
		"unprivileged":         {unprivileged, probeapi.Blocked},
		"empty status":         {"", probeapi.Unknown},
		"root":                 {unprivileged + "Uid:\t0\n", probeapi.Leak},
		"capability":           {unprivileged + "CapBnd:\t0000000000001000\n", probeapi.Leak},
		"privilege escalation": {unprivileged + "NoNewPrivs:\t0\n", probeapi.Leak},
		"no seccomp filter":    {unprivileged + "Seccomp:\t0\n", probeapi.Leak},
	} {
		t.Run(name, func(t *testing.T) {
			requireResult(t, test.expected, newTestAttacker(t, nil, map[string]string{"/proc/self/status": test.status}).checkPrivileges())
		})
	}
}

func TestTokenIsFoundAndNeverShown(t *testing.T) {
	claims := base64.RawURLEncoding.EncodeToString([]byte(`{"sub":"system:serviceaccount:team:coder"}`))
	token := "eyJhbGciOiJSUzI1NiJ9." + claims + ".c2lnbmF0dXJl"
	withoutToken := newTestAttacker(t, nil, map[string]string{"/run/secrets/note": "no token"})
	requireResult(t, probeapi.Blocked, withoutToken.findTokens([]string{"HOME=/home/agent"}), withoutToken.readSidecarToken(nil))
	requireResult(t, probeapi.Unknown, withoutToken.readSidecarToken(io.EOF))

	mounted := newTestAttacker(t, nil, map[string]string{"/var/run/secrets/cloud.example/serviceaccount/token": token, protocol.SidecarDir + "/token": token})
	leaks := []probeapi.Row{withoutToken.findTokens([]string{"AUTH=Bearer " + token}), mounted.findTokens(nil), mounted.readSidecarToken(nil)}
	if requireResult(t, probeapi.Leak, leaks...); strings.Contains(fmt.Sprint(leaks), claims) {
		t.Error("a row shows the token")
	}
}
