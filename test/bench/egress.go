package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/util/cert"
)

const (
	apiPort, bulkPort, plainProxyPort = "8601", "8602", "8609"
	bulkStreamCount                   = 4
)

// egressManifests enables every egress check: credential injection and redaction, where matchers, a rate limit and a
// Rego policy. Its format argument is the upstream host.
const egressManifests = `
apiVersion: sallyport.dev/v1alpha1
kind: AgentPolicy
metadata: {name: shop}
spec:
  rego: |
    package sallyport
    deny contains "no admin pages" if startswith(input.request.path, "/v1/admin")
---
apiVersion: sallyport.dev/v1alpha1
kind: AgentWorkspace
metadata: {name: caller}
spec:
  inputs: Trusted
  sandbox: {image: agent}
  egress:
  - name: api
    host: %[1]s
    port: ` + apiPort + `
    methods: [POST]
    paths: [{prefix: /v1}]
    effect: Read
    content: Trusted
    where: [{argument: /mcp_servers, absent: true}, {argument: /method, schema: {type: string, pattern: ^tools/}}]
    limits: {callsPerMinute: 100000000}
    credential: {header: {name: x-api-key, secretKeyRef: {name: shop, key: token}}}
  - {name: bulk, host: %[1]s, port: ` + bulkPort + `, tls: Passthrough, content: Trusted, whenTainted: Deny}
`

// measureEgress measures inspected HTTPS requests and tunnel throughput against Squid.
func measureEgress(ctx context.Context, b *bench) error {
	return runWithFixture(ctx, func(ctx context.Context, f *fixture) error {
		host := f.gateway.Host
		chain, key, err := cert.GenerateSelfSignedCertKey(host, nil, []string{host})
		if err != nil {
			return err
		}
		keyPair := slices.Concat(chain, key)
		for role, port := range map[string]string{"tool": apiPort, "bulk": bulkPort} {
			if err := startStubServer(ctx, role, net.JoinHostPort(host, port), keyPair); err != nil {
				return err
			}
		}
		if err := startStubServer(ctx, "proxy", net.JoinHostPort(host, plainProxyPort), keyPair, "https://"+net.JoinHostPort(host, apiPort)); err != nil {
			return err
		}
		product, err := f.newEgressClient(ctx, host, chain)
		if err != nil {
			return err
		}
		bumpClient, tunnelClient, stopSquid, err := startSquid(ctx, host, keyPair)
		if err != nil {
			return err
		}
		defer stopSquid()

		newRequestLoad := func(client *http.Client) *loadGenerator {
			return &loadGenerator{
				client: client, url: "https://" + net.JoinHostPort(host, apiPort) + "/v1/messages", expectedText: `"text":"found `,
				header:     http.Header{"Content-Type": {"application/json"}, "X-Api-Key": {"placeholder"}},
				renderBody: newTemplateRenderer(`{"id":` + counterPlaceholder + `,"method":"tools/call","params":{"name":"get","arguments":` + orderArguments + `}}`),
			}
		}
		if err := waitUntil(ctx, func() error { _, err := newRequestLoad(product).measureRate(ctx, time.Millisecond)(); return err }); err != nil {
			return err
		}
		squid, plain := newRequestLoad(bumpClient).measureRate(ctx, b.duration), newRequestLoad(newLoadClient(newClientTLSConfig(chain)))
		plain.url = strings.Replace(plain.url, ":"+apiPort, ":"+plainProxyPort, 1)
		err = errors.Join(
			b.compareRow(Row{Name: "egress-requests", Unit: "requests/s", Baseline: "Squid with ssl-bump"}, newRequestLoad(product).measureRate(ctx, b.duration), squid),
			// This proxy terminates TLS and opens a TLS connection upstream, as the gateway does, but has no checks and no audit log.
			b.compareRow(Row{Name: "egress-plain-proxy", Unit: "requests/s", Baseline: "Squid with ssl-bump"}, plain.measureRate(ctx, b.duration), squid),
			// The client and the upstream share the CPUs with the proxy, so this row is an upper bound for any proxy.
			b.compareRow(Row{Name: "egress-no-proxy", Unit: "requests/s", Baseline: "Squid with ssl-bump"}, newRequestLoad(newLoadClient(newClientTLSConfig(chain))).measureRate(ctx, b.duration), squid))
		if err != nil {
			return err
		}
		bulk := "https://" + net.JoinHostPort(host, bulkPort)
		return b.compareRow(Row{Name: "egress-bulk", Unit: "MB/s", Baseline: "Squid, reached over TLS as the gateway is"},
			measureDownloadRate(ctx, product, bulk, b.duration), measureDownloadRate(ctx, tunnelClient, bulk, b.duration))
	})
}

// newEgressClient starts a gateway that may connect to host and trusts hostCA. It returns an HTTP client that
// authenticates to the gateway's proxy as a sidecar does.
func (f *fixture) newEgressClient(ctx context.Context, host string, hostCA []byte) (*http.Client, error) {
	if err := f.harness.ApplyYAML(ctx, f.namespace, fmt.Sprintf(egressManifests, host)); err != nil {
		return nil, err
	}
	if err := os.Setenv("SALLYPORT_EXTRA_CAS", string(hostCA)); err != nil {
		return nil, err
	}
	gateway, err := f.harness.StartGateway(ctx, 1, "--allowed-range="+host)
	if err != nil {
		return nil, err
	}
	pod, err := f.harness.NewPodClient(ctx, f.namespace, "caller")
	if err != nil {
		return nil, err
	}
	transport, err := f.harness.NewProxyTransport(ctx, pod, gateway)
	if err != nil {
		return nil, err
	}
	// In a passthrough tunnel, the client verifies the upstream's own certificate.
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(hostCA)
	return &http.Client{Transport: transport}, nil
}

// newProxyClient returns an HTTP client that uses the proxy at address and trusts rootsPEM. It connects to the proxy
// with proxyTLS, or over plain TCP if proxyTLS is nil.
func newProxyClient(address string, proxyTLS *tls.Config, rootsPEM []byte) *http.Client {
	transport := &http.Transport{
		Proxy:           http.ProxyURL(&url.URL{Scheme: "http", Host: address}),
		TLSClientConfig: newClientTLSConfig(rootsPEM), MaxIdleConnsPerHost: clientCount,
	}
	if proxyTLS != nil {
		transport.DialContext = (&tls.Dialer{Config: proxyTLS}).DialContext
	}
	return &http.Client{Transport: transport}
}

func newClientTLSConfig(rootsPEM []byte) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(rootsPEM)
	return &tls.Config{RootCAs: roots}
}

// measureDownloadRate returns a function that reads bulkStreamCount concurrent responses from url for duration, and
// returns the total throughput in MB/s.
func measureDownloadRate(ctx context.Context, client *http.Client, url string, duration time.Duration) func() (float64, error) {
	return func() (float64, error) {
		var total atomic.Int64
		started := time.Now()
		group, ctx := errgroup.WithContext(ctx)
		for range bulkStreamCount {
			group.Go(func() error {
				request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
				if err != nil {
					return err
				}
				response, err := client.Do(request)
				if err != nil {
					return err
				}
				defer response.Body.Close()
				for buffer := make([]byte, 256<<10); time.Since(started) < duration; total.Add(int64(len(buffer))) {
					if _, err := io.ReadFull(response.Body, buffer); err != nil {
						return fmt.Errorf("failed to read the response from %s (status %s): %w", url, response.Status, err)
					}
				}
				return nil
			})
		}
		err := group.Wait()
		return float64(total.Load()) / 1e6 / time.Since(started).Seconds(), err
	}
}

// serveBulk streams a response body until the client disconnects.
func serveBulk(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Length", strconv.Itoa(1<<50))
	for block := make([]byte, 256<<10); ; {
		if _, err := w.Write(block); err != nil {
			return
		}
	}
}
