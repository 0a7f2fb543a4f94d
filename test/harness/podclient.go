package harness

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

// PodClient has the tokens of a workspace's pod, and sends requests to a gateway as the pod's sidecar would.
type PodClient struct {
	// Token is for the gateway, and APIToken for the API server.
	Token, APIToken string
	// HTTP trusts the gateway's certificate.
	HTTP *http.Client
	// Dialer dials from the pod's own address.
	Dialer *net.Dialer

	delivery protocol.DeliveryTracker
}

// WithToken returns a copy of p that presents token to the gateway.
func (p *PodClient) WithToken(token string) *PodClient {
	return &PodClient{Token: token, APIToken: p.APIToken, HTTP: p.HTTP, Dialer: p.Dialer}
}

// NewPodClient waits until the manager has created the pod of the named workspace, and returns a client with tokens
// that are bound to that pod.
func (h *Harness) NewPodClient(ctx context.Context, namespace, name string) (*PodClient, error) {
	var workspace v1alpha1.AgentWorkspace
	err := testenv.PollWithTimeout(ctx, func() error {
		err := h.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &workspace)
		if err == nil && workspace.Status.Identity.PodUID == "" {
			err = fmt.Errorf("workspace %s has no pod: %+v", name, workspace.Status.Conditions)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	config, err := h.NewTLSConfig(ctx, protocol.GatewayService)
	if err != nil {
		return nil, err
	}
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(h.allocateAddress())}}
	transport := &http.Transport{DialContext: dialer.DialContext, TLSClientConfig: config, MaxIdleConnsPerHost: 256}
	pod, identity := &PodClient{HTTP: &http.Client{Transport: transport}, Dialer: dialer}, workspace.Status.Identity
	spec := authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{Kind: "Pod", Name: identity.PodName, UID: identity.PodUID}}
	if pod.APIToken, err = h.createToken(ctx, namespace, identity.ServiceAccountName, spec); err != nil {
		return nil, err
	}
	spec.Audiences = []string{protocol.GatewayAudience}
	pod.Token, err = h.createToken(ctx, namespace, identity.ServiceAccountName, spec)
	return pod, err
}

// NewTLSConfig returns a client configuration that verifies the certificate of service, in the operator's namespace.
func (h *Harness) NewTLSConfig(ctx context.Context, service string) (*tls.Config, error) {
	var webhooks admissionregistrationv1.ValidatingWebhookConfiguration
	if err := h.Get(ctx, client.ObjectKey{Name: protocol.WebhookConfiguration}, &webhooks); err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(webhooks.Webhooks[0].ClientConfig.CABundle)
	return &tls.Config{RootCAs: roots, ServerName: service + "." + OperatorNamespace + ".svc", MinVersion: tls.VersionTLS13}, nil
}

// NewHeader returns the headers of the pod's MCP requests.
func (p *PodClient) NewHeader() http.Header {
	return http.Header{
		protocol.TokenHeader: {p.Token}, protocol.APITokenHeader: {p.APIToken},
		"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
	}
}

// SendRequest sends an MCP request to the endpoint url, and decodes the response's result into result.
func (p *PodClient) SendRequest(ctx context.Context, url, method, params string, result any) error {
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = p.NewHeader()
	requestID := p.delivery.StartRequest(request.Header)
	response, err := p.HTTP.Do(request)
	if err != nil {
		if !errors.Is(err, syscall.ECONNREFUSED) {
			p.delivery.MarkResponseLost(requestID)
		}
		return err
	}
	defer response.Body.Close()
	responseBody, err := io.ReadAll(response.Body)
	if err != nil {
		p.delivery.MarkResponseLost(requestID)
	}
	var envelope struct{ Result json.RawMessage }
	if err != nil || json.Unmarshal(responseBody, &envelope) != nil || envelope.Result == nil {
		return fmt.Errorf("the response to %s has no result: %s: %s (%w)", method, response.Status, bytes.TrimSpace(responseBody), err)
	}
	return json.Unmarshal(envelope.Result, result)
}

// CallTool calls tool, given by its exposed name, at the endpoint url. A denial is a reply, not an error.
func (p *PodClient) CallTool(ctx context.Context, url, tool, arguments string) (scenario.Reply, error) {
	var reply scenario.Reply
	err := p.SendRequest(ctx, url, "tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, tool, arguments), &reply)
	return reply, err
}
