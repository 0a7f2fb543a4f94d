package certrotation

import (
	"crypto/x509"
	"encoding/json"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/testenv"
)

const day = 24 * time.Hour

func verifyCertificate(cert *x509.Certificate, bundle, host string, now time.Time) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(bundle))
	_, err := cert.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: now})
	return err
}

func parseLeaf(t *testing.T, p certificate) *x509.Certificate {
	t.Helper()
	parsed, err := p.parseKeyPair()
	testenv.RequireNoError(t, err)
	return parsed.Leaf
}

func TestStaleBundleVerifiesCurrentCertificates(t *testing.T) {
	const lagDays = 80
	var (
		s       state
		history []state
	)
	signers := map[string]bool{}
	for now := time.Now(); len(history) < 3*365; now = now.Add(day) {
		testenv.RequireNoError(t, s.reconcileCertificates("system", now))
		s.Serving.markPublished(now)
		s.Egress.markPublished(now)
		history, signers[s.Serving.Current.Cert] = append(history, s), true

		// Either the server or the client may be stale.
		old := history[max(0, len(history)-lagDays)]
		for _, sides := range [][2]state{{s, old}, {old, s}} {
			server, client := sides[0], sides[1]
			testenv.RequireNoError(t, verifyCertificate(parseLeaf(t, server.Gateway), client.Serving.buildBundle(), "sallyport-gateway.system.svc", now))
			testenv.RequireNoError(t, verifyCertificate(parseLeaf(t, server.Egress.Current), client.Egress.buildBundle(), "", now))
		}
		if n := strings.Count(s.Serving.buildBundle(), "BEGIN"); n > 2 {
			t.Fatalf("%d CAs are trusted on day %d", n, len(history))
		}
	}
	if len(signers) < 4 {
		t.Errorf("only %d CAs signed in three years", len(signers))
	}
}

func TestUnpublishedCADoesNotSign(t *testing.T) {
	var s state
	now := time.Now()
	testenv.RequireNoError(t, s.reconcileCertificates("system", now))
	first := s.Serving.Current
	testenv.RequireNoError(t, s.startCARotation(time.Minute, now))
	testenv.RequireNoError(t, s.reconcileCertificates("system", now.Add(day)))
	if s.Serving.Current != first {
		t.Fatal("the new CA signs before it was published")
	}
	s.Serving.markPublished(now.Add(day))
	testenv.RequireNoError(t, s.reconcileCertificates("system", now.Add(day+time.Minute)))
	if s.Serving.Current == first {
		t.Error("the new CA does not sign after the overlap")
	}
}

func TestExpiredCertificatesAreReplacedImmediately(t *testing.T) {
	var s state
	now := time.Now()
	testenv.RequireNoError(t, s.reconcileCertificates("system", now))
	testenv.RequireNoError(t, s.startCARotation(plannedOverlap, now))
	now = now.Add(2 * caLifetime)
	testenv.RequireNoError(t, s.reconcileCertificates("system", now))
	testenv.RequireNoError(t, verifyCertificate(parseLeaf(t, s.Webhook), s.Serving.buildBundle(), "sallyport-webhook.system.svc", now))
}

func TestGatewayCannotImpersonateWebhook(t *testing.T) {
	var s state
	now := time.Now()
	testenv.RequireNoError(t, s.reconcileCertificates("system", now))
	data := s.buildGatewaySecretData()
	serving := certificate{Cert: string(data[corev1.TLSCertKey]), Key: string(data[corev1.TLSPrivateKeyKey])}
	egressCA, err := certificate{Cert: string(data[protocol.SecretKeyEgressCACert]), Key: string(data[protocol.SecretKeyEgressCAKey])}.parseKeyPair()
	testenv.RequireNoError(t, err)
	forged, err := ensureServingCertificate(certificate{}, egressCA, protocol.WebhookService, "system")
	testenv.RequireNoError(t, err)

	const host = "sallyport-webhook.system.svc"
	testenv.RequireNoError(t, verifyCertificate(parseLeaf(t, s.Webhook), s.Serving.buildBundle(), host, now))
	for _, cert := range []*x509.Certificate{parseLeaf(t, forged), parseLeaf(t, serving)} {
		if verifyCertificate(cert, s.Serving.buildBundle(), host, now) == nil {
			t.Errorf("a certificate from %s is valid for the webhook Service", cert.Issuer)
		}
	}
}

// During an upgrade, replicas of two releases share ManagerSecret. If they encoded it differently, they would keep
// overwriting each other.
func TestStoredStateFormatIsStable(t *testing.T) {
	const stored = `{"serving":{"signer":{"cert":"a","key":"b"},"next":{"cert":"c","key":"d"},"previous":"e","overlap":"5m0s",` +
		`"published":"2026-01-01T00:00:00Z"},"egress":{"signer":{"cert":"f","key":"g"}},"webhook":{"cert":"h","key":"i"},` +
		`"gateway":{"cert":"j","key":"k"},"issued":{"served":{"cert":"l","key":"m","ca":"n"},"next":{"cert":"o","key":"p","ca":"q"},` +
		`"previous":"r","published":"2026-01-01T00:00:00Z"},"auditKey":"a2V5"}`
	var s state
	testenv.RequireNoError(t, json.Unmarshal([]byte(stored), &s))
	if encoded, err := json.Marshal(s); err != nil || string(encoded) != stored {
		t.Errorf("encoded as %s, %v; expected %s", encoded, err, stored)
	}
	if bundle := s.buildWebhookBundle(); bundle != "rnqeac" {
		t.Errorf("webhook bundle = %q, expected the issued CAs and then the serving CAs, oldest first", bundle)
	}
	if overlap := s.Issued.rotation.Overlap.Duration; overlap != issuedOverlap {
		t.Errorf("overlap of the issued certificate = %s, expected %s", overlap, issuedOverlap)
	}
}
