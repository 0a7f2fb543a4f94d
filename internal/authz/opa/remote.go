package opa

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"sallyport.dev/sallyport/internal/authz/decision"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

const maxResponseBytes = 1 << 20

// remoteEngine queries an OPA server through its Data API.
type remoteEngine struct {
	url    string
	client *http.Client
}

func newRemoteEngine(address, caBundle string) (*remoteEngine, error) {
	target, err := url.Parse(address)
	if err != nil {
		// The url.Error quotes address, whose query may hold a token.
		return nil, fmt.Errorf("failed to parse the OPA server's URL: %w", errors.Unwrap(err))
	}
	query := target.Query()
	query.Set("strict-builtin-errors", "true")
	target.RawQuery = query.Encode()

	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caBundle != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(caBundle)) {
			return nil, errors.New("caBundle contains no PEM certificate")
		}
	}
	return &remoteEngine{target.String(), &http.Client{
		Transport:     &http.Transport{TLSClientConfig: config, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

func (*remoteEngine) readsTaint() bool { return true }

func (r *remoteEngine) evaluatePackage(ctx context.Context, _ time.Time, input map[string]any, suspend decision.SuspendFunc) (any, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, Timeout, errTimeout)
	defer cancel()
	resume := func() {}
	if suspend != nil {
		resume = suspend()
	}
	body, err := r.postQuery(ctx, input)
	resume()
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // The URL may contain a token, and the message reaches agents.
	}
	if err != nil {
		return nil, err
	}
	parsed, err := strictjson.Parse(body)
	if err != nil {
		return nil, errors.New("the OPA server's response is not JSON")
	}
	document, _ := parsed.(map[string]any)
	return document["result"], nil
}

func (r *remoteEngine) postQuery(ctx context.Context, input map[string]any) ([]byte, error) {
	payload, err := json.Marshal(map[string]any{"input": input})
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	// A query has no side effects. This header lets net/http resend it if a pooled connection is stale.
	request.Header["Idempotency-Key"] = nil
	response, err := r.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the OPA server responded with status %d", response.StatusCode)
	}
	return io.ReadAll(http.MaxBytesReader(nil, response.Body, maxResponseBytes))
}
