package certrotation

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"time"
)

const (
	caLifetime = 365 * 24 * time.Hour
	// clockSkew is the tolerated difference between the clocks of the manager and of a TLS client.
	clockSkew = time.Hour
)

// certificate is an X.509 certificate and its private key, in PEM.
type certificate struct {
	Cert string `json:"cert"`
	Key  string `json:"key"`
	// CA verifies Cert. It is set only for an externally issued certificate.
	CA string `json:"ca,omitzero"`
}

// getTrustAnchor returns the PEM that a client must trust: CA for an externally issued certificate, and Cert itself
// for one of Sallyport's CAs.
func (c certificate) getTrustAnchor() string { return cmp.Or(c.CA, c.Cert) }

// getRemainingLifetime returns the time from now until c expires, or zero if c is empty or malformed.
func (c certificate) getRemainingLifetime(now time.Time) time.Duration {
	parsed, err := c.parseKeyPair()
	if err != nil {
		return 0
	}
	return parsed.Leaf.NotAfter.Sub(now)
}

func (c certificate) parseKeyPair() (*tls.Certificate, error) {
	parsed, err := tls.X509KeyPair([]byte(c.Cert), []byte(c.Key))
	if err != nil {
		return nil, fmt.Errorf("failed to parse the key pair: %w", err)
	}
	return &parsed, nil
}

func newCA(name string, now time.Time) (certificate, error) {
	return issueCertificate(&x509.Certificate{
		// Some clients find an issuer by name alone, so two CAs in one bundle must not share one.
		Subject:               pkix.Name{CommonName: name + " " + rand.Text()[:8]},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(caLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}, nil)
}

// ensureServingCertificate returns current if signer issued it for service in namespace, and otherwise a new
// certificate.
func ensureServingCertificate(current certificate, signer *tls.Certificate, service, namespace string) (certificate, error) {
	host := service + "." + namespace + ".svc"
	if parsed, err := current.parseKeyPair(); err == nil &&
		parsed.Leaf.CheckSignatureFrom(signer.Leaf) == nil && parsed.Leaf.VerifyHostname(host) == nil {
		return current, nil
	}
	return issueCertificate(&x509.Certificate{
		Subject:     pkix.Name{CommonName: service},
		DNSNames:    []string{host, service + "." + namespace, service},
		NotBefore:   signer.Leaf.NotBefore,
		NotAfter:    signer.Leaf.NotAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, signer)
}

// issueCertificate generates a key, and signs template for it with signer. If signer is nil, the certificate is
// self-signed.
func issueCertificate(template *x509.Certificate, signer *tls.Certificate) (certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return certificate{}, fmt.Errorf("failed to generate a key for %q: %w", template.Subject.CommonName, err)
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return certificate{}, fmt.Errorf("failed to sign the certificate for %q: %w", template.Subject.CommonName, err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return certificate{}, fmt.Errorf("failed to encode the key for %q: %w", template.Subject.CommonName, err)
	}
	return certificate{
		Cert: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		Key:  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}, nil
}
