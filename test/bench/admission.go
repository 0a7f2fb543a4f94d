package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

// distinctReviewCount is the number of different AdmissionReviews that the admission row cycles through. Each needs a
// spec.stamp from the real mutating webhook, so they are built in advance.
const distinctReviewCount = 2000

// Name prefixes of ToolInvocations. The no-op webhook adds a fixed spec.stamp to those with stampedPrefix.
const callPrefix, stampedPrefix = "call-", "stamped-"

// measureAdmission measures the ToolInvocation webhooks against a no-op webhook, both directly and through the API
// server.
func measureAdmission(ctx context.Context, b *bench) error {
	return runWithFixture(ctx, func(ctx context.Context, f *fixture) error {
		asPod, err := f.newPodAPIClient()
		if err != nil {
			return err
		}
		sample, err := f.dryRunInvocation(ctx, asPod, callPrefix, 0)
		if err != nil {
			return err
		}
		noopAddress, err := f.startNoopWebhook(ctx, sample.Spec.Stamp)
		if err != nil {
			return err
		}
		if err := f.compareReviews(ctx, b, asPod, noopAddress); err != nil {
			return err
		}
		return f.compareCreates(ctx, b, asPod)
	})
}

// startNoopWebhook starts a webhook that allows every request, and returns its address. It reuses the gateway's
// Service and certificate. stamp is what it patches into invocations with stampedPrefix.
func (f *fixture) startNoopWebhook(ctx context.Context, stamp *v1alpha1.InvocationStamp) (address string, err error) {
	patch, err := json.Marshal([]map[string]any{{"op": "add", "path": "/spec/stamp", "value": stamp}})
	if err != nil {
		return "", err
	}
	certificate, err := f.getGatewayKeyPair(ctx)
	if err != nil {
		return "", err
	}
	service, err := f.harness.Clientset.CoreV1().Services(harness.OperatorNamespace).Get(ctx, protocol.GatewayService, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	address = service.Spec.ClusterIP + ":8443"
	return address, startStubServer(ctx, "webhook", address, certificate, string(patch))
}

// newPodAPIClient returns an API client that authenticates with the token of the workspace's pod.
func (f *fixture) newPodAPIClient() (*testenv.Cluster, error) {
	config := rest.AnonymousClientConfig(f.harness.Config)
	config.BearerToken = f.pod.APIToken
	return testenv.NewCluster(config)
}

// dryRunInvocation creates, as a server-side dry run, a ToolInvocation whose name and order ID contain n.
func (f *fixture) dryRunInvocation(ctx context.Context, apiClient *testenv.Cluster, prefix string, n int64) (*v1alpha1.ToolInvocation, error) {
	invocation := &v1alpha1.ToolInvocation{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: fmt.Sprint(prefix, n)},
		Spec: v1alpha1.ToolInvocationSpec{
			WorkspaceRef: v1alpha1.LocalRef{Name: "clerk"}, ServerRef: v1alpha1.ServerRef{Name: "shop"},
			Tool: "update", ArgumentsJSON: string(newTemplateRenderer(orderArguments)(n)),
		},
	}
	return invocation, apiClient.Create(ctx, invocation, client.DryRunAll)
}

// compareReviews posts AdmissionReviews directly to the validating webhook and to the no-op webhook at noopAddress.
func (f *fixture) compareReviews(ctx context.Context, b *bench, asPod *testenv.Cluster, noopAddress string) error {
	if !b.isSelected("admission") && !b.isSelected("admission-cpu") {
		return nil
	}
	reviews := make([][]byte, distinctReviewCount)
	for i := range reviews {
		invocation, err := f.dryRunInvocation(ctx, asPod, callPrefix, int64(i))
		if err == nil {
			reviews[i], err = buildAdmissionReview(invocation)
		}
		if err != nil {
			return err
		}
	}
	newReviewLoad := func(service, address string) (*loadGenerator, error) {
		config, err := f.harness.NewTLSConfig(ctx, service)
		return &loadGenerator{
			client: newLoadClient(config), url: "https://" + address + "/validate-toolinvocation", header: http.Header{"Content-Type": {"application/json"}},
			renderBody: func(n int64) []byte { return reviews[n%distinctReviewCount] }, expectedText: `"allowed":true`,
		}, err
	}
	product, err := newReviewLoad(protocol.WebhookService, f.harness.WebhookAddress)
	if err != nil {
		return err
	}
	baseline, err := newReviewLoad(protocol.GatewayService, noopAddress)
	if err != nil {
		return err
	}
	return errors.Join(
		b.compareRow(Row{Name: "admission", Unit: "reviews/s", Baseline: "a controller-runtime webhook that does nothing"},
			product.measureRate(ctx, b.duration), baseline.measureRate(ctx, b.duration)),
		b.compareRow(Row{Name: "admission-cpu", Unit: "µs"}, product.measureCPUPerRequest(ctx, b.duration/2, f.harness.Manager.PID()), nil))
}

// buildAdmissionReview returns the request body that the API server would send to the validating webhook for
// invocation, which must have a spec.stamp.
func buildAdmissionReview(invocation *v1alpha1.ToolInvocation) ([]byte, error) {
	kind, requester := v1alpha1.GroupVersion.WithKind("ToolInvocation"), invocation.Spec.Stamp.Requester
	invocation.SetGroupVersionKind(kind)
	user := authenticationv1.UserInfo{Username: requester.Username, UID: requester.UID, Groups: requester.Groups, Extra: map[string]authenticationv1.ExtraValue{}}
	for key, values := range requester.Extra {
		user.Extra[key] = values
	}
	resource := metav1.GroupVersionResource(v1alpha1.GroupVersion.WithResource("toolinvocations"))
	return json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Request: &admissionv1.AdmissionRequest{
			UID: invocation.UID, Kind: metav1.GroupVersionKind(kind), Resource: resource, RequestKind: new(metav1.GroupVersionKind(kind)), RequestResource: &resource,
			Name: invocation.Name, Namespace: invocation.Namespace, Operation: admissionv1.Create, UserInfo: user, Object: runtime.RawExtension{Object: invocation},
		},
	})
}

// compareCreates measures the latency of a dry-run create through the API server, with the manager's webhooks and
// with no-op webhooks.
func (f *fixture) compareCreates(ctx context.Context, b *bench, asPod *testenv.Cluster) error {
	var n int64
	measureThrough := func(service string, port int32, prefix string) func() (float64, error) {
		return func() (float64, error) {
			if err := f.routeWebhooks(ctx, asPod, service, port); err != nil {
				return 0, err
			}
			return measureMedianLatency(400, func() error {
				n++
				invocation, err := f.dryRunInvocation(ctx, asPod, prefix, n)
				if err == nil && prefix == stampedPrefix && invocation.Spec.Stamp == nil {
					return errors.New("the no-op webhook did not set spec.stamp")
				}
				return err
			})()
		}
	}
	const baseline = "the same with webhooks that do nothing"
	noop := measureThrough(protocol.GatewayService, 8443, callPrefix)
	return errors.Join(
		b.compareRow(Row{Name: "admission-apiserver", Unit: "ms", Baseline: baseline}, measureThrough(protocol.WebhookService, 9443, callPrefix), noop),
		// This row is a lower bound: the API server's cost of applying the spec.stamp patch is the same for any webhook.
		b.compareRow(Row{Name: "admission-stamp-only", Unit: "ms", Baseline: baseline}, measureThrough(protocol.GatewayService, 8443, stampedPrefix), noop))
}

// enforceStampPolicy sets whether the admission policy that requires spec.stamp denies or only audits. The no-op
// webhooks set no stamp. The API server evaluates the policy in both modes.
func (f *fixture) enforceStampPolicy(ctx context.Context, isEnforced bool) error {
	var binding admissionregistrationv1.ValidatingAdmissionPolicyBinding
	if err := f.harness.Get(ctx, client.ObjectKey{Name: "sallyport-stamp"}, &binding); err != nil {
		return err
	}
	action := admissionregistrationv1.Audit
	if isEnforced {
		action = admissionregistrationv1.Deny
	}
	binding.Spec.ValidationActions = []admissionregistrationv1.ValidationAction{action}
	return f.harness.Update(ctx, &binding)
}

// routeWebhooks points both webhook configurations at service and port, and waits until the API server uses them.
func (f *fixture) routeWebhooks(ctx context.Context, asPod *testenv.Cluster, service string, port int32) error {
	return waitUntil(ctx, func() error {
		var mutating admissionregistrationv1.MutatingWebhookConfiguration
		var validating admissionregistrationv1.ValidatingWebhookConfiguration
		for _, configuration := range []client.Object{&mutating, &validating} {
			if err := f.harness.Get(ctx, client.ObjectKey{Name: protocol.WebhookConfiguration}, configuration); err != nil {
				return err
			}
			for _, hook := range mutating.Webhooks {
				hook.ClientConfig.Service.Name, hook.ClientConfig.Service.Port = service, &port
			}
			for _, hook := range validating.Webhooks {
				hook.ClientConfig.Service.Name, hook.ClientConfig.Service.Port = service, &port
			}
			if err := f.harness.Update(ctx, configuration); err != nil {
				return err
			}
		}
		if err := f.enforceStampPolicy(ctx, service == protocol.WebhookService); err != nil {
			return err
		}
		// A negative order ID fails the grant's where matcher. Only the manager's webhooks deny that call, and only
		// they set spec.stamp, so the two responses show which webhooks the API server is calling.
		_, denialErr := f.dryRunInvocation(ctx, asPod, callPrefix, -1)
		allowed, err := f.dryRunInvocation(ctx, asPod, callPrefix, 1)
		if isProduct := service == protocol.WebhookService; err != nil || (denialErr != nil) != isProduct || (allowed.Spec.Stamp != nil) != isProduct {
			return fmt.Errorf("the API server is not yet calling the webhooks of Service %q (dry-run error: %w)", service, err)
		}
		return nil
	})
}
