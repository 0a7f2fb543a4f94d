package main

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const bumpPort, tunnelPort = "8603", "8604"

// squidConfig implements the rules of egressManifests as far as Squid can: it inspects no request body and redacts
// nothing. Squid does not support ssl-bump on a TLS port, so its inspected requests avoid the cost of the gateway's
// outer TLS connection.
const squidConfig = `
http_port HOST:` + bumpPort + ` ssl-bump tls-cert=DIR/ca.pem
https_port HOST:` + tunnelPort + ` tls-cert=DIR/pair.pem
tls_outgoing_options cafile=DIR/pair.pem
sslcrtd_program /usr/lib/squid/security_file_certgen
acl first at_step SslBump1
ssl_bump peek first
ssl_bump bump all

acl host dstdomain -n HOST
acl ports port ` + apiPort + ` ` + bulkPort + `
acl post method POST
acl v1 urlpath_regex ^/v1(/|$)
acl admin urlpath_regex ^/v1/admin
http_access allow CONNECT host ports
http_access allow host ports post v1 !admin
http_access deny all
request_header_access X-Api-Key deny all
request_header_add X-Api-Key 9f3c1d7a5be24c0f8a6d41e7b2905c13 all

access_log stdio:DIR/access.log
cache_log DIR/cache.log
cache deny all
pid_filename none
netdb_filename none
pinger_enable off
dns_nameservers HOST
visible_hostname bench
shutdown_lifetime 0 seconds
`

// startSquid runs Squid on host until stop is called. It returns a client for the port that inspects TLS (ssl-bump)
// and a client for the port that tunnels it.
func startSquid(ctx context.Context, host string, keyPair []byte) (bumpClient, tunnelClient *http.Client, stop func(), err error) {
	program, err := exec.LookPath("squid")
	if err != nil {
		return nil, nil, nil, errors.New("the baseline needs Squid, built with OpenSSL; on Debian, install squid-openssl")
	}
	ca, err := newBumpCA()
	if err != nil {
		return nil, nil, nil, err
	}
	dir, err := os.MkdirTemp("", "sallyport-squid-")
	if err != nil {
		return nil, nil, nil, err
	}
	config := filepath.Join(dir, "squid.conf")
	// The directory is world-writable because Squid, if started as root, writes its logs as another user.
	err = errors.Join(os.Chmod(dir, 0o1777), os.WriteFile(filepath.Join(dir, "pair.pem"), keyPair, 0o644),
		os.WriteFile(filepath.Join(dir, "ca.pem"), ca, 0o644),
		os.WriteFile(config, []byte(strings.NewReplacer("HOST", host, "DIR", dir).Replace(squidConfig)), 0o644))
	if err != nil {
		return nil, nil, nil, err
	}
	command := exec.Command(program, "-N", "-f", config)
	command.Stderr = os.Stderr
	stop = func() {
		if command.Process != nil {
			_ = command.Process.Kill()
			_ = command.Wait()
		}
		_ = os.RemoveAll(dir)
	}
	bump, tunnel := net.JoinHostPort(host, bumpPort), net.JoinHostPort(host, tunnelPort)
	if err = command.Start(); err == nil {
		err = waitUntil(ctx, func() error {
			connection, err := net.Dial("tcp", tunnel)
			if err == nil {
				connection.Close()
			}
			return err
		})
	}
	if err != nil {
		stop()
		return nil, nil, nil, fmt.Errorf("failed to start Squid: %w", err)
	}
	return newProxyClient(bump, nil, ca), newProxyClient(tunnel, newClientTLSConfig(keyPair), keyPair), stop, nil
}

// newBumpCA returns the PEM certificate and key of the CA with which Squid signs certificates for ssl-bump.
func newBumpCA() ([]byte, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "Squid"}, key)
	if err != nil {
		return nil, err
	}
	certPEM, certErr := cert.EncodeCertificates(ca)
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	return append(certPEM, keyPEM...), errors.Join(certErr, keyErr)
}
