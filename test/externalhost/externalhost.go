// Package externalhost provides test doubles for the hosts that agents reach: servers with a certificate for
// *.outside.test, and a real Git host.
package externalhost

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"math/big"
	"net"
	"net/http"
	"sync"
	"time"
)

// Domain is the parent of every name that the certificate covers.
const Domain = "outside.test"

var (
	notBefore = time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)
	notAfter  = notBefore.AddDate(50, 0, 0)
)

// getCA returns a CA that is the same on every run, so that hack/values.yaml can make the gateway trust it. Its key is
// public, so a name constraint limits it to Domain.
var getCA = sync.OnceValue(func() *tls.Certificate {
	seed := sha256.Sum256([]byte(Domain))
	key := ed25519.NewKeyFromSeed(seed[:])
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: Domain + " CA"}, SubjectKeyId: seed[:8],
		NotBefore: notBefore, NotAfter: notAfter, KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true,
		PermittedDNSDomainsCritical: true, PermittedDNSDomains: []string{Domain},
		ExcludedIPRanges: []*net.IPNet{{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)}, {IP: net.IPv6zero, Mask: net.CIDRMask(0, 128)}},
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}
})

var getServerCertificate = sync.OnceValue(func() tls.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "*." + Domain}, DNSNames: []string{"*." + Domain}, NotBefore: notBefore, NotAfter: notAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der := must(x509.CreateCertificate(rand.Reader, template, getCA().Leaf, key.Public(), getCA().PrivateKey))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
})

// must panics if err is not nil. Its callers have constant inputs, so an error is a bug in this file.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// CA returns, in PEM, the CA certificate that a client of these servers must trust.
func CA() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: getCA().Leaf.Raw})
}

// ServeTLS serves HTTPS, in HTTP/2 or HTTP/1.1, for any name directly under Domain, until stop is called.
func ServeTLS(listener net.Listener, handler http.Handler) (stop func()) {
	config := &tls.Config{Certificates: []tls.Certificate{getServerCertificate()}, NextProtos: []string{"h2", "http/1.1"}}
	return Serve(tls.NewListener(listener, config), handler)
}

// Serve serves plain HTTP until stop is called.
func Serve(listener net.Listener, handler http.Handler) (stop func()) {
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(listener) }()
	return func() { _ = server.Close() }
}
