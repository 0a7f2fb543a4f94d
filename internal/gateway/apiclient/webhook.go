package apiclient

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// webhookFailureText is in the API server's error if a webhook did not respond, in which case nothing was stored.
	webhookFailureText = "failed calling webhook"
	maxWebhookAttempts = 3
	// webhookRetryWindow prevents a retry after a webhook's timeout, which would only time out again.
	webhookRetryWindow = time.Second
)

// RetryWebhookFailures returns a transport that repeats a write if the API server could not reach a webhook. The API
// server does not retry, even if it only reused a connection that a stopping manager had just closed.
func RetryWebhookFailures(next http.RoundTripper) http.RoundTripper {
	return webhookRetryTransport{next}
}

type webhookRetryTransport struct{ next http.RoundTripper }

func (t webhookRetryTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	for attempt, startedAt := 1, time.Now(); ; attempt++ {
		response, err := t.next.RoundTrip(request)
		if err != nil || response.StatusCode != http.StatusInternalServerError || request.GetBody == nil ||
			attempt == maxWebhookAttempts || time.Since(startedAt) > webhookRetryWindow {
			return response, err
		}
		status, err := io.ReadAll(response.Body)
		response.Body.Close()
		if err != nil {
			return nil, err
		}
		if !bytes.Contains(status, []byte(webhookFailureText)) {
			response.Body = io.NopCloser(bytes.NewReader(status))
			return response, nil
		}
		request = request.Clone(request.Context())
		if request.Body, err = request.GetBody(); err != nil {
			return nil, err
		}
	}
}

// MayBeStored reports whether an object may exist although the request that created it returned err.
func MayBeStored(err error) bool {
	if failure, ok := errors.AsType[*apierrors.StatusError](err); ok {
		// Webhooks are called before the write to etcd, but both failures have status 500.
		return failure.ErrStatus.Code >= http.StatusInternalServerError && !strings.Contains(failure.Error(), webhookFailureText)
	}
	return !errors.Is(err, syscall.ECONNREFUSED)
}
