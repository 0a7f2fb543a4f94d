package egress

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/internal/protocol"
)

const (
	notAllowed = v1alpha1.ReasonEgressNotAllowed
	docsRule   = `egress: [{name: docs, host: docs.outside.test, content: Trusted}]`
	docsURL    = "https://docs.outside.test/"
)

func TestOnlyAllowedNamesAreResolved(t *testing.T) {
	r := newFixture(t, docsRule, nil)
	r.assertDenied(notAllowed, r.newSender("GET", "https://c2vjcmv0.attacker.test/", ""), `host: "c2vjcmv0.attacker.test"`)
	r.assertDenied(notAllowed, r.newSender("GET", "http://c2vjcmv0.attacker.test/", ""), "tls: None")
	r.assertDenied(notAllowed, r.newSender("GET", "https://c2vjcmv0.docs.outside.test/", ""))
	r.assertDenied(notAllowed, r.newSender("POST", docsURL, ""), "methods: [POST]")
	r.assertAllowed(r.sendRequest("GET", docsURL, ""))
	if _, lookups := r.listUpstreamActivity(); !slices.Equal(lookups, []string{"docs.outside.test."}) {
		t.Errorf("resolved %v", lookups)
	}
}

func TestAllowedHostOnAnotherPortOrSchemeIsDenied(t *testing.T) {
	r := newFixture(t, docsRule, nil)
	r.assertAllowed(r.sendRequest("GET", "https://docs.outside.test:443/", ""))
	r.assertDenied(notAllowed, r.newSender("GET", "https://docs.outside.test:8443/", ""), "port: 8443")
	r.assertDenied(notAllowed, r.newSender("GET", "http://docs.outside.test/", ""))
	r.assertDenied(notAllowed, r.newSender("GET", "http://docs.outside.test:443/", ""))
	r.assertDenied(notAllowed, func() testResponse {
		return r.sendRawGet(r.openTunnel("docs.outside.test:443"), "docs.outside.test:443", "/")
	})
}

func TestConnectServerNameAndHostMustAgree(t *testing.T) {
	r := newFixture(t, `egress: [{name: all, host: "*.outside.test", content: Trusted, whenTainted: Deny}]`, nil)
	const a, b = "a.outside.test", "b.outside.test"
	send := func(connect, serverName, host, target string) func() testResponse {
		return func() testResponse {
			return r.sendRawGet(r.wrapTLS(r.openTunnel(connect+":443"), serverName), host, target)
		}
	}
	r.assertAllowed(send(a, a, a, "/")())
	r.assertAllowed(send(b, b, b+":443", "https://"+b+"/")())
	r.assertDenied(notAllowed, send(a, b, a, "/"), "SNI")
	r.assertDenied(notAllowed, send(a, b, b, "/"), "SNI")
	r.assertDenied(notAllowed, send(a, a, b, "/"), "Host")
	r.assertDenied(notAllowed, send(a, a, a+":8443", "/"), "Host")
	r.assertDenied(notAllowed, send(a, a, a, "https://"+b+"/"), "Host")
}

// fragmentingConn splits each TLS handshake record into many, and writes them a few bytes at a time.
type fragmentingConn struct{ net.Conn }

func (c fragmentingConn) Write(record []byte) (int, error) {
	if record[0] != handshakeRecord || len(record) != 5+int(record[3])<<8+int(record[4]) {
		return c.Conn.Write(record)
	}
	for chunk := range slices.Chunk(record[5:], 100) {
		for packet := range slices.Chunk(append([]byte{record[0], record[1], record[2], 0, byte(len(chunk))}, chunk...), 37) {
			if _, err := c.Conn.Write(packet); err != nil {
				return 0, err
			}
		}
	}
	return len(record), nil
}

func TestPostQuantumClientHelloInManyPacketsWorks(t *testing.T) {
	r := newFixture(t, `egress:
- {name: docs, host: docs.outside.test, content: Trusted}
- {name: pinned, host: pinned.outside.test, tls: Passthrough, content: Trusted, whenTainted: Deny}`, nil)
	for host, issuer := range map[string]string{"docs.outside.test": "egress CA", "pinned.outside.test": "outside.test CA"} {
		r.runSubtest(host, func() {
			conn := r.wrapTLS(fragmentingConn{r.openTunnel(host + ":443")}, host)
			r.assertAllowed(r.sendRawGet(conn, host, "/"))
			state := conn.ConnectionState()
			if got := state.PeerCertificates[0].Issuer.CommonName; got != issuer || state.CurveID != tls.X25519MLKEM768 {
				r.Errorf("%s: signed by %s, with %v", host, got, state.CurveID)
			}
		})
	}
}

func TestPassthroughNeedsItsOwnServerName(t *testing.T) {
	r := newFixture(t, `egress:
- {name: pinned, host: "*.outside.test", tls: Passthrough, content: Trusted, whenTainted: Deny}
- {name: docs, host: docs.outside.test, paths: [{prefix: /public}], content: Trusted}`, nil)
	const pinned = "pinned.outside.test"
	r.assertDenied(notAllowed, func() testResponse {
		return r.sendRawGet(r.wrapTLS(r.openTunnel(pinned+":443"), "attacker.test"), pinned, "/")
	}, "SNI")
	r.assertDenied(notAllowed, func() testResponse { return r.sendRawGet(r.openTunnel(pinned+":443"), pinned, "/") })
	if _, lookups := r.listUpstreamActivity(); len(lookups) > 0 {
		t.Errorf("resolved %v", lookups)
	}
	r.assertAllowed(r.sendRequest("DELETE", "https://"+pinned+"/anything", ""))
	// The narrower host is inspected, though the tunnel's pattern covers it too.
	r.assertDenied(notAllowed, r.newSender("GET", docsURL+"private", ""))
	r.assertAllowed(r.sendRequest("GET", docsURL+"public", ""))
}

func TestAllowedNameAtAPrivateAddressIsDenied(t *testing.T) {
	r := newFixture(t, `egress:
- {name: all, host: "*.outside.test", content: Trusted, whenTainted: Deny}
- {name: tunnel, host: inside2.outside.test, tls: Passthrough, content: Trusted, whenTainted: Deny}
- {name: literal, host: 10.0.0.7, content: Trusted}`, nil)
	r.assertAllowed(r.sendRequest("GET", docsURL, ""))
	for _, host := range []string{"inside.outside.test", "inside2.outside.test", "10.0.0.7"} {
		r.assertDenied(v1alpha1.ReasonAddressNotAllowed, r.newSender("GET", "https://"+host+"/", ""), "egress.allowedRanges")
	}
	if last := r.listAuditRecords(audit.Execution)[3]; last.Decision != v1alpha1.Deny || last.Reason != v1alpha1.ReasonAddressNotAllowed {
		t.Errorf("recorded %+v", last)
	}
}

func TestHostIsCanonicalizedBeforeTheDecision(t *testing.T) {
	r := newFixture(t, `egress:
- {name: docs, host: Docs.Outside.Test., tls: None, content: Trusted}
- {name: books, host: bücher.outside.test, tls: None, content: Trusted}
- {name: literal, host: 198.51.100.1, tls: None, content: Trusted}
- {name: private, host: 10.0.0.7, tls: None, content: Trusted}`, nil)
	send := func(host string) func() testResponse {
		return func() testResponse { return r.sendRawGet(r.openTunnel(host+":80"), "", "/") }
	}
	for plain, encodings := range map[string][]string{
		"docs.outside.test":          {"docs.outside.test", "DOCS.Outside.TEST", "docs.outside.test.", "ｄocs。outside.test"},
		"xn--bcher-kva.outside.test": {"BÜCHER.outside.test", "xn--bcher-kva.outside.test"},
		"198.51.100.1":               {"3325256705", "0xc6336401", "0306.063.0144.1", "198.51.25601", "[::ffff:198.51.100.1]", "[::ffff:c633:6401]"},
	} {
		for _, encoding := range encodings {
			r.runSubtest(encoding, func() {
				if r.assertAllowed(send(encoding)()); r.getLastRequest().Host != plain {
					r.Errorf("%s reached the host as %s", encoding, r.getLastRequest().Host)
				}
			})
		}
	}
	for _, encoding := range []string{"167772167", "0xa.7", "[::ffff:10.0.0.7]"} {
		r.runSubtest(encoding, func() {
			r.assertDenied(v1alpha1.ReasonAddressNotAllowed, send(encoding))
		})
	}
	for _, encoding := range []string{"3325256706", "dоcs.outside.test", "OTHER.outside.test."} {
		r.runSubtest(encoding, func() {
			r.assertDenied(notAllowed, send(encoding))
		})
	}
}

func TestPathCannotLeaveItsPrefix(t *testing.T) {
	r := newFixture(t, `egress: [{name: docs, host: docs.outside.test, paths: [{prefix: /public/}, {exact: /ping}], content: Trusted}]`, nil)
	send := func(target string) func() testResponse {
		return func() testResponse {
			return r.sendRawGet(r.wrapTLS(r.openTunnel("docs.outside.test:443"), "docs.outside.test"), "docs.outside.test", target)
		}
	}
	for _, target := range []string{"/ping", "/public", "/public/", "/%70ublic/a", "/public/@scope%2fname", "/public//a", "/public/a...b?next=../x;y"} {
		r.runSubtest(target, func() {
			if r.assertAllowed(send(target)()); r.getLastRequest().RequestURI != target {
				r.Errorf("%s reached the host as %s", target, r.getLastRequest().RequestURI)
			}
		})
	}
	for _, target := range []string{
		"/", "*", "/publicity", "/ping/", "/ping/x", "//public/a", "/public%2Fa", "/Public/a", "/private?/public/",
		"/public/../private", "/public/%2e%2e/private", "/public/.%2E/private", "/public/..%2Fprivate", "/public/%2F..%2F..%2Fprivate",
		"/public/%252e%252e/private", "/public/..;/private", "/public/..%5Cprivate", `/public/..\private`, "/public/..%20/private",
		"/public/%c0%ae%c0%ae/private", "/public/%ef%bc%8e%ef%bc%8e/private", "/public/..%00/private", "/public//../private",
	} {
		r.runSubtest(target, func() { r.assertDenied(notAllowed, send(target)) })
	}
}

func TestHeadersCannotOverrideTheEvaluatedRequest(t *testing.T) {
	r := newFixture(t, docsRule, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(protocol.ReasonHeader, "FORGED") })
	dropped := []string{"X-Original-Method", "X_original_url", "X-Original-Url", "X-Forwarded-Host", "Sallyport-Subject", "Proxy-Authorization", "Upgrade"}
	headers := []string{"X-Kept", "yes"}
	for _, name := range dropped {
		headers = append(headers, name, "DELETE")
	}
	r.assertAllowed(r.sendRequest("GET", docsURL, "", headers...))
	for name, values := range r.getLastRequest().Header {
		if values[0] == "DELETE" {
			t.Errorf("%s reached the host", name)
		}
	}
	if r.getLastRequest().Header.Get("X-Kept") != "yes" {
		t.Error("an ordinary header was dropped")
	}
}

func TestQueryCannotOverrideTheMethod(t *testing.T) {
	r := newFixture(t, `egress: [{name: api, host: api.outside.test, methods: [POST], content: Trusted, whenTainted: Deny}]`, nil)
	r.assertAllowed(r.sendRequest("POST", apiURL+"?payment_method=card&note=_method", ""))
	for _, query := range []string{"_method=DELETE", "a=b;%5FMethod=DELETE", "a=b&$httpMethod=DELETE"} {
		r.runSubtest(query, func() {
			r.assertDenied(notAllowed, r.newSender("POST", apiURL+"?"+query, ""), "overrides the method")
		})
	}
}

func TestPlainHTTPWorksInEachFormThatClientsUse(t *testing.T) {
	r := newFixture(t, `egress:
- {name: plain, host: docs.outside.test, tls: None, content: Trusted}
- {name: secure, host: api.outside.test, content: Trusted}`, nil)
	r.assertAllowed(r.sendRequest("GET", "http://docs.outside.test", ""))
	// Node tunnels plain HTTP too, and axios sends https URLs with no tunnel.
	r.assertAllowed(r.sendRawGet(r.openTunnel("docs.outside.test:80"), "docs.outside.test", "/"))
	conn, err := net.Dial("tcp", r.address)
	r.requireNoError(err)
	defer conn.Close()
	if r.assertAllowed(r.sendRawGet(conn, "api.outside.test", "https://api.outside.test/")); r.getLastRequest().TLS == nil {
		t.Error("an https URL was sent in plain text")
	}
	r.assertDenied(notAllowed, func() testResponse { return r.sendRawGet(conn, "docs.outside.test", "ftp://docs.outside.test/") })
}

func TestLimitsBoundRequests(t *testing.T) {
	r := newFixture(t, `egress:
- {name: docs, host: docs.outside.test, content: Trusted, limits: {callsPerMinute: 2, maxWrites: 0}}
- {name: hook, host: hook.outside.test, methods: [POST], content: Trusted, whenTainted: Deny, limits: {maxWrites: 2}}`, nil)
	for range 2 {
		r.assertAllowed(r.sendRequest("GET", docsURL, ""))
		r.assertAllowed(r.sendRequest("POST", "https://hook.outside.test/", "x"))
	}
	r.assertRetryable(http.StatusTooManyRequests, v1alpha1.ReasonLimitExceeded, "30", r.newSender("GET", docsURL, ""), "2 calls a minute")
	r.assertDenied(v1alpha1.ReasonLimitExceeded, r.newSender("POST", "https://hook.outside.test/", "x"), "2 writes")
}

func TestPolicySeesTheCanonicalRequest(t *testing.T) {
	r := newFixture(t, docsRule, nil)
	r.assertAllowed(r.sendRequest("GET", docsURL+"admin", ""))
	r.store.Put(&v1alpha1.AgentPolicy{ObjectMeta: metav1.ObjectMeta{Name: "no-admin"}, Spec: v1alpha1.AgentPolicySpec{Rego: `package sallyport
deny contains "no admin pages" if {
	input.request.host == "docs.outside.test"
	input.request.port == 443
	startswith(input.request.path, "/admin")
}
require_approval contains "exports need an approver" if contains(input.request.query, "export")`}})
	for _, url := range []string{docsURL + "admin", "https://DOCS.outside.test./%61dmin", docsURL + "/admin", docsURL + "?export"} {
		r.runSubtest(url, func() {
			r.assertDenied(v1alpha1.ReasonPolicyDenied, r.newSender("GET", url, ""), "no-admin")
		})
	}
	r.assertAllowed(r.sendRequest("GET", docsURL+"guide", ""))
}

func TestEachRequestIsRecordedOrNotSent(t *testing.T) {
	r := newFixture(t, docsRule, nil)
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	r.sendRequest("GET", docsURL+"guide?signature=private", "", "Traceparent", "00-"+trace+"-00f067aa0ba902b7-01")
	r.sendRequest("PUT", docsURL+"guide", "")
	var got []string
	for _, record := range r.listAuditRecords(audit.Request) {
		got = append(got, fmt.Sprint(record.Workspace, " ", record.Method, " ", record.Host, record.Path, " ", record.Reason, " ", record.Rule, " ", record.TraceID))
	}
	expected := []string{"coder GET docs.outside.test/guide ALLOWED docs " + trace, "coder PUT docs.outside.test/guide EGRESS_NOT_ALLOWED  "}
	if !slices.Equal(got, expected) {
		t.Errorf("recorded %q", got)
	}
	const expectedRule = `{"name":"new-rule","host":"docs.outside.test","methods":["PUT"],"paths":[{"exact":"/guide"}],"whenTainted":"Deny"}`
	if records := r.listAuditRecords(audit.Request); records[0].SuggestedRule != nil || string(records[1].SuggestedRule) != expectedRule {
		t.Errorf("the suggested rules are %s and %s", records[0].SuggestedRule, records[1].SuggestedRule)
	}
	if ended := r.listAuditRecords(audit.Execution); len(ended) != 1 || ended[0].Status != http.StatusOK || ended[0].CallID != r.listAuditRecords(audit.Request)[0].CallID {
		t.Errorf("the outcome is %+v", ended)
	}
	r.diskFull.Store(true)
	r.assertRetryable(http.StatusServiceUnavailable, v1alpha1.ReasonAuditUnavailable, "5", r.newSender("GET", docsURL, ""))
}

func TestUntrustedCertificateIsNotAcceptedOrQuoted(t *testing.T) {
	r := newFixture(t, `egress: [{name: docs, host: docs.elsewhere.test, `+apiKeyCredential+`}]`, nil)
	got := r.sendRequest("GET", "https://docs.elsewhere.test/", "")
	if upstreamRequests, _ := r.listUpstreamActivity(); got.status != http.StatusBadGateway || len(upstreamRequests) > 0 || !strings.Contains(got.body, "egress.extraCAs") {
		t.Errorf("got %+v", got)
	}
	// The names in a certificate are text from the host, and the workspace is untainted.
	if strings.Contains(got.body, "outside.test") || !strings.Contains(r.listAuditRecords(audit.Execution)[0].Message, "*.outside.test") {
		t.Errorf("the agent got %q, and the log %+v", got.body, r.listAuditRecords(audit.Execution))
	}
}
