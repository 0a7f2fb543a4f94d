package egress

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestFailuresAreLoggedAtALimitedRateWithoutSecrets(t *testing.T) {
	const query = "?signature=private"
	// This upstream quotes the query and the credential in a malformed response, and so in the transport's error.
	sendMalformedResponse := func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/v1/malformed" {
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprintf(conn, "%s%s\r\n\r\n", request.RequestURI, apiKey)
			conn.Close()
		}
	}
	for name, c := range map[string]struct {
		sendRequest   func(*fixture)
		expectedTexts []string
	}{
		"denial": {
			func(r *fixture) { r.sendRequest("DELETE", apiURL+query, "") },
			[]string{"Denied an egress request", `"reason"="EGRESS_NOT_ALLOWED"`, `"method"="DELETE"`},
		},
		"upstream failure": {
			func(r *fixture) { r.sendRequest("GET", apiURL+"malformed"+query, "") },
			[]string{"Failed to forward an egress request", `"reason"="HOST_UNAVAILABLE"`, `"rule"="api"`},
		},
		"malformed ClientHello": {
			func(r *fixture) { fmt.Fprint(r.openTunnel("api.outside.test:443"), "\x16private") },
			[]string{"Failed to read the first bytes of a tunnel"},
		},
		"client that does not trust the CA": {
			func(r *fixture) {
				conn := r.openTunnel("api.outside.test:443")
				_ = tls.Client(conn, &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "api.outside.test"}).Handshake()
			},
			[]string{"Failed to complete the TLS handshake"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, credentialRules, sendMalformedResponse)
			r.client.Transport.(*http.Transport).ForceAttemptHTTP2 = false
			if r.assertAllowed(r.sendRequest("GET", apiURL+query, "")); len(r.listLogLines()) > 0 {
				t.Fatalf("an allowed request logged %q", r.listLogLines())
			}
			for range 20 {
				c.sendRequest(r)
			}
			r.waitUntil("a line is logged", func() bool { return len(r.listLogLines()) > 0 })
			lines := r.listLogLines()
			if all := strings.Join(lines, "\n"); len(lines) > 3 || strings.Contains(all, "private") || strings.Contains(all, apiKey) {
				t.Errorf("20 requests logged %q, expected one line in 10 seconds, without the query or the credential", lines)
			}
			for _, expected := range append(c.expectedTexts, "coder", `"callID"=`, `"host"="api.outside.test"`) {
				if !strings.Contains(lines[0], expected) {
					t.Errorf("the line lacks %s: %s", expected, lines[0])
				}
			}
		})
	}
}
