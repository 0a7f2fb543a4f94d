package certrotation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"sallyport.dev/sallyport/internal/gateway/certwatch"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/testenv"
)

const webhookManifest = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: sallyport}
webhooks:
- name: test.sallyport.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {name: sallyport-webhook, namespace: default}}
`

// installation is three replicas of the manager and one gateway.
type installation struct {
	*testenv.APIServer
	clock    *clocktesting.FakeClock
	rotators [3]*Rotator
	gateway  *certwatch.Watcher
	// issuedCA is trusted only for the webhooks.
	issuedCA string
}

// checkConsistency returns the webhooks' CA bundle. It fails unless every replica has that bundle and every certificate
// in use verifies.
func (i *installation) checkConsistency(ctx context.Context) (string, error) {
	var configuration admissionv1.ValidatingWebhookConfiguration
	if err := i.Get(ctx, client.ObjectKey{Name: protocol.WebhookConfiguration}, &configuration); err != nil {
		return "", err
	}
	bundle, now := string(configuration.Webhooks[0].ClientConfig.CABundle), i.clock.Now()
	gatewayCert, err := i.gateway.GetCertificate(nil)
	errs := []error{err, verifyCertificate(gatewayCert.Leaf, bundle, "sallyport-gateway.default.svc", now)}
	for n, rotator := range i.rotators {
		serving, egress := rotator.Bundles()
		if string(serving) != strings.TrimPrefix(bundle, i.issuedCA) {
			errs = append(errs, fmt.Errorf("replica %d has a different bundle", n))
		}
		errs = append(errs,
			verifyCertificate(rotator.current.Load().webhook.Leaf, bundle, webhookHost, now),
			verifyCertificate(i.gateway.EgressCA().Leaf, string(egress), "", now))
	}
	return bundle, errors.Join(errs...)
}

// waitForBundle advances the clock until the installation is consistent and isExpected accepts its bundle.
func (i *installation) waitForBundle(t *testing.T, isExpected func(bundle string) bool) (bundle string) {
	t.Helper()
	testenv.WaitUntil(t, func() (err error) {
		if bundle, err = i.checkConsistency(t.Context()); err == nil && !isExpected(bundle) {
			err = errors.New("the bundle is not yet the expected one")
		}
		if err != nil {
			i.clock.Step(time.Minute)
		}
		return err
	})
	return bundle
}

func TestReplicasConvergeAfterRotationSecretDeletionAndExternalIssuer(t *testing.T) {
	server := testenv.MustStartAPIServer(t, func(env *envtest.Environment) { env.CRDDirectoryPaths = nil })
	i := &installation{APIServer: server, clock: clocktesting.NewFakeClock(time.Now())}
	ctx := t.Context()
	started := make(chan error)
	for n := range i.rotators {
		go func() {
			var err error
			i.rotators[n], err = Start(ctx, i.Config, "default", i.clock)
			started <- err
		}()
	}
	for range i.rotators {
		testenv.RequireNoError(t, <-started)
	}
	var err error
	i.gateway, err = certwatch.Start(ctx, i.Config, "default")
	testenv.RequireNoError(t, err)
	auditKey := i.gateway.AuditKey()

	i.MustApply(t, "", webhookManifest)
	first := i.waitForBundle(t, func(string) bool { return true })

	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: ManagerSecret}}
	request := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"5m"}}}`, RotateAnnotation)
	testenv.RequireNoError(t, i.Patch(ctx, secret, client.RawPatch(types.MergePatchType, request)))
	i.waitForBundle(t, func(bundle string) bool { return strings.HasPrefix(bundle, first) && bundle != first })
	second := i.waitForBundle(t, func(bundle string) bool { return !strings.Contains(bundle, first) })

	testenv.RequireNoError(t, i.Delete(ctx, secret))
	i.waitForBundle(t, func(bundle string) bool { return !strings.Contains(bundle, second) })
	if !bytes.Equal(auditKey, i.gateway.AuditKey()) {
		t.Error("the audit key changed")
	}

	fromIssuer := newSelfSignedSecret(t, webhookHost, i.clock.Now().Add(30*day))
	i.issuedCA = string(fromIssuer.Data[caCertKey])
	testenv.RequireNoError(t, i.Create(ctx, fromIssuer))
	i.waitForBundle(t, func(string) bool {
		return !slices.ContainsFunc(i.rotators[:], func(r *Rotator) bool {
			served, _ := r.GetCertificate(nil)
			return verifyCertificate(served.Leaf, i.issuedCA, webhookHost, i.clock.Now()) != nil
		})
	})
	testenv.RequireNoError(t, i.Delete(ctx, fromIssuer))
	i.waitForBundle(t, func(bundle string) bool { return !strings.Contains(bundle, i.issuedCA) })
}
