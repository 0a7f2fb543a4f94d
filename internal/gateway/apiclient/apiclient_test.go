package apiclient

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/decision"
)

// createInvocation creates an invocation, with the token "pod-token", on an API server that handler implements.
func createInvocation(t *testing.T, handler http.HandlerFunc) error {
	t.Helper()
	server := httptest.NewServer(handler)
	defer server.Close()
	client, err := NewPodClient(&rest.Config{Host: server.URL, BearerToken: "gateway-token"})
	if err != nil {
		t.Fatal(err)
	}
	return client.CreateInvocation(t.Context(), "pod-token", &v1alpha1.ToolInvocation{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "call"}})
}

func TestCreateInvocationSendsOnlyThePodToken(t *testing.T) {
	err := createInvocation(t, func(w http.ResponseWriter, r *http.Request) {
		actual := r.URL.Path + " " + strings.Join(r.Header.Values("Authorization"), ",")
		if expected := "/apis/sallyport.dev/v1alpha1/namespaces/team/toolinvocations Bearer pod-token"; actual != expected {
			t.Errorf("the request is %q, expected %q", actual, expected)
		}
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body)
	})
	if err != nil {
		t.Error(err)
	}
}

func TestWriteIsRepeatedOnlyIfNoWebhookWasReached(t *testing.T) {
	const webhookEOF = `failed calling webhook "toolinvocations.sallyport.dev": failed to call webhook: EOF`
	for name, test := range map[string]struct {
		failure                        string
		failureCount, expectedAttempts int32
	}{
		"closed connection":        {webhookEOF, 1, 2},
		"no manager replica":       {webhookEOF, 100, maxWebhookAttempts},
		"write that may be stored": {"etcdserver: request timed out", 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			var attempts atomic.Int32
			err := createInvocation(t, func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				w.Header().Set("Content-Type", "application/json")
				if attempts.Add(1) <= test.failureCount {
					status := apierrors.NewInternalError(errors.New(test.failure)).ErrStatus
					status.Kind, status.APIVersion = "Status", "v1"
					body, _ = json.Marshal(status)
					w.WriteHeader(http.StatusInternalServerError)
				}
				_, _ = w.Write(body)
			})
			if attempts.Load() != test.expectedAttempts {
				t.Errorf("made %d attempts, expected %d", attempts.Load(), test.expectedAttempts)
			}
			if expectError := test.expectedAttempts <= test.failureCount; (err != nil) != expectError || err != nil && !strings.Contains(err.Error(), test.failure) {
				t.Errorf("the error is %v; expected the server's error: %t", err, expectError)
			}
		})
	}
}

func TestMayBeStored(t *testing.T) {
	for name, test := range map[string]struct {
		err      error
		expected bool
	}{
		"cancelled request":   {&url.Error{Op: "Post", Err: context.Canceled}, true},
		"truncated response":  {&url.Error{Op: "Post", Err: io.ErrUnexpectedEOF}, true},
		"API server timeout":  {apierrors.NewTimeoutError("request did not complete", 0), true},
		"etcd timeout":        {apierrors.NewInternalError(errors.New("etcdserver: request timed out")), true},
		"connection refused":  {&url.Error{Op: "Post", Err: syscall.ECONNREFUSED}, false},
		"unreachable webhook": {apierrors.NewInternalError(errors.New(`failed calling webhook "toolinvocations.sallyport.dev"`)), false},
		"duplicate name":      {apierrors.NewAlreadyExists(schema.GroupResource{}, "call"), false},
		"denied by a webhook": {&apierrors.StatusError{ErrStatus: *decision.NewDenial(v1alpha1.ReasonPolicyDenied, "denied").ToAPIStatus()}, false},
	} {
		t.Run(name, func(t *testing.T) {
			if actual := MayBeStored(test.err); actual != test.expected {
				t.Errorf("MayBeStored(%v) = %t, expected %t", test.err, actual, test.expected)
			}
		})
	}
}
