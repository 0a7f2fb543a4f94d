package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"sallyport.dev/sallyport/internal/authz/matcher"
)

const (
	maxLeafCerts = 4096
	leafLifetime = 7 * 24 * time.Hour
	clockSkew    = 24 * time.Hour
)

// leafCertCache issues and caches the certificates that the proxy presents to agents for intercepted hosts. They share
// one key, which never leaves the process.
type leafCertCache struct {
	getCA  func() *tls.Certificate
	key    *ecdsa.PrivateKey
	issued *lru.Cache[leafCacheKey, *tls.Certificate]
}

type leafCacheKey struct {
	ca   *tls.Certificate
	host string
}

func newLeafCertCache(ca func() *tls.Certificate) (*leafCertCache, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("failed to generate the key for egress certificates: %w", err)
	}
	issued, err := lru.New[leafCacheKey, *tls.Certificate](maxLeafCerts)
	return &leafCertCache{ca, key, issued}, err
}

// getOrIssue returns a certificate for serverName, or for tunnelHost if serverName is invalid. It does so even if the
// two differ, so that the agent can complete the handshake and read the denial.
func (l *leafCertCache) getOrIssue(serverName, tunnelHost string) (*tls.Certificate, error) {
	host, err := matcher.CanonicalizeHost(serverName)
	if err != nil {
		host = tunnelHost
	}
	key, now := leafCacheKey{l.getCA(), host}, time.Now()
	if leaf, ok := l.issued.Get(key); ok && now.Add(clockSkew).Before(leaf.Leaf.NotAfter) {
		return leaf, nil
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Sallyport egress"}},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(leafLifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if address := net.ParseIP(host); address != nil {
		template.IPAddresses = []net.IP{address}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, key.ca.Leaf, l.key.Public(), key.ca.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("failed to issue a certificate for %q: %w", host, err)
	}
	leaf := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: l.key}
	if leaf.Leaf, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	l.issued.Add(key, leaf)
	return leaf, nil
}
