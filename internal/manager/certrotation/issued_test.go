package certrotation

import (
	"crypto/x509"
	"encoding/json"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/test/testenv"
)

const webhookHost = "sallyport-webhook.default.svc"

// newSelfSignedSecret returns a Secret as cert-manager's self-signed Issuer writes it: each certificate is its own CA.
func newSelfSignedSecret(t *testing.T, host string, notAfter time.Time) *corev1.Secret {
	t.Helper()
	p, err := issueCertificate(&x509.Certificate{DNSNames: []string{host}, NotAfter: notAfter}, nil)
	testenv.RequireNoError(t, err)
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: IssuedSecret}, Type: corev1.SecretTypeTLS,
		Data: map[string][]byte{corev1.TLSCertKey: []byte(p.Cert), corev1.TLSPrivateKeyKey: []byte(p.Key), caCertKey: []byte(p.Cert)},
	}
}

func TestIssuedSecretChangeKeepsStalePeersWorking(t *testing.T) {
	const tick = issuedOverlap / 2
	now := time.Now()
	newRenewal := func(lifetime time.Duration) *corev1.Secret {
		return newSelfSignedSecret(t, webhookHost, now.Add(lifetime))
	}
	var s state
	testenv.RequireNoError(t, s.reconcileCertificates("default", now))
	// Each step continues from the state that the previous one left.
	for _, step := range []struct {
		name     string
		secret   *corev1.Secret
		duration time.Duration
		served   bool
	}{
		{"created", newRenewal(day), time.Hour, true},
		{"renewed", newRenewal(day), time.Hour, true},
		{"renewed within the overlap", newRenewal(day), tick, false},
		{"renewed a third time", newRenewal(day), time.Hour, true},
		{"deleted", &corev1.Secret{}, time.Hour, false},
		{"recreated", newRenewal(6 * time.Hour), time.Hour, true},
		{"never renewed", newRenewal(6 * time.Hour), 2 * time.Hour, false},
	} {
		for end := now.Add(step.duration); now.Before(end); now = now.Add(tick) {
			old := s
			issued, _ := readIssuedCertificate(step.secret, now)
			s.Issued.advanceTowards(issued, "default", now)
			s.Issued.rotation.markPublished(now)
			stored, err := json.Marshal(s)
			testenv.RequireNoError(t, err)
			s = state{}
			testenv.RequireNoError(t, json.Unmarshal(stored, &s))
			for _, sides := range [][2]state{{s, old}, {old, s}} {
				if err := verifyCertificate(parseLeaf(t, sides[0].selectWebhookCertificate()), sides[1].buildWebhookBundle(), webhookHost, now); err != nil {
					t.Fatalf("%s: %v", step.name, err)
				}
			}
		}
		if served := s.selectWebhookCertificate().Cert == string(step.secret.Data[corev1.TLSCertKey]); served != step.served {
			t.Errorf("%s: served = %t, expected %t", step.name, served, step.served)
		}
		if settled := step.duration > tick; settled && s.Issued.rotation.buildBundle() != s.Issued.rotation.Current.CA {
			t.Errorf("%s: an old CA is still trusted", step.name)
		}
	}
}

func TestInvalidIssuedCertificateIsNotServed(t *testing.T) {
	now := time.Now()
	newValidSecret := func() *corev1.Secret { return newSelfSignedSecret(t, webhookHost, now.Add(day)) }
	newSecretWith := func(key string, value []byte) *corev1.Secret {
		secret := newValidSecret()
		secret.Data[key] = value
		return secret
	}
	if issued, err := readIssuedCertificate(newValidSecret(), now); err != nil || issued.Cert == "" {
		t.Fatalf("the valid certificate was rejected: %v", err)
	}
	for expected, secret := range map[string]*corev1.Secret{
		"no ca.crt":                 newSecretWith(caCertKey, nil),
		"unknown authority":         newSecretWith(caCertKey, newValidSecret().Data[caCertKey]),
		"does not match public key": newSecretWith(corev1.TLSPrivateKeyKey, newValidSecret().Data[corev1.TLSPrivateKeyKey]),
		"not " + webhookHost:        newSelfSignedSecret(t, "other.default.svc", now.Add(day)),
		"expired":                   newSelfSignedSecret(t, webhookHost, now.Add(checkInterval)),
	} {
		t.Run(expected, func(t *testing.T) {
			if issued, err := readIssuedCertificate(secret, now); err == nil || !strings.Contains(err.Error(), expected) || issued != (certificate{}) {
				t.Errorf("got %v, expected no certificate and an error with %q", err, expected)
			}
		})
	}
}

func TestIssuedCertificateIsServedOnlyIfStillInTheSecretAfterTheOverlap(t *testing.T) {
	now := time.Now()
	issued, err := readIssuedCertificate(newSelfSignedSecret(t, webhookHost, now.Add(day)), now)
	testenv.RequireNoError(t, err)
	for name, expected := range map[string]certificate{"retained": issued, "withdrawn": {}} {
		t.Run(name, func(t *testing.T) {
			var i issuedRotation
			i.advanceTowards(issued, "default", now)
			i.rotation.markPublished(now)
			i.advanceTowards(expected, "default", now.Add(issuedOverlap))
			if i.rotation.Current != expected || i.rotation.hasNext() {
				t.Errorf("serving %q in phase %s, expected %q", i.rotation.Current.Cert, i.rotation.describePhase(), expected.Cert)
			}
		})
	}
}
