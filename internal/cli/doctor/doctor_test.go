package doctor

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/manager/certrotation"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/testenv"
)

func TestEachFaultIsNamedWithItsRemedy(t *testing.T) {
	ctx := t.Context()
	server := testenv.MustStartAPIServer(t, func(env *envtest.Environment) {
		// The API server then looks for the webhooks' endpoints, finds none, and dials nothing.
		env.ControlPlane.GetAPIServer().Configure().Set("enable-aggregator-routing", "true")
	})
	const namespace = "sallyport-system"
	d := Doctor{Client: server, Discovery: server.Clientset.Discovery(), Namespace: namespace, Now: time.Now()}
	waitForFinding := func(check string, health Health, text string) {
		t.Helper()
		testenv.WaitUntil(t, func() error {
			findings := d.RunChecks(ctx)
			found := findings[slices.IndexFunc(findings, func(f Finding) bool { return f.Check == check })]
			if found.Health != health || !strings.Contains(found.Detail+found.Remedy, text) {
				return fmt.Errorf("got %+v, expected %s with %q", found, health, text)
			}
			return nil
		})
	}
	newMergePatch := func(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }
	applyFile := func(file string) {
		manifests, err := os.ReadFile(testenv.ResolvePath("config/default", file))
		testenv.RequireNoError(t, err)
		server.MustApply(t, namespace, string(manifests))
	}

	applyFile("namespace.yaml")
	waitForFinding("kinds", OK, "")
	waitForFinding("manager", Failed, "does not exist")
	waitForFinding("admission", Failed, "was admitted")
	waitForFinding("tamper-guards", Failed, "is missing")

	server.MustApply(t, namespace, `{apiVersion: sallyport.dev/v1alpha1, kind: AgentPolicy, metadata: {name: p}, spec: {rego: package sallyport}}`)
	waitForFinding("objects", OK, "none of 1")
	testenv.RequireNoError(t, server.Status().Patch(ctx, &v1alpha1.AgentPolicy{ObjectMeta: metav1.ObjectMeta{Name: "p"}}, newMergePatch(`{"status":{"conditions":
		[{"type":"Stalled","status":"True","reason":"Broken","message":"it does not compile","lastTransitionTime":"2030-01-01T00:00:00Z"}]}}`)))
	waitForFinding("objects", Warning, "AgentPolicy p: it does not compile")

	applyFile("operator.yaml")
	waitForFinding("tamper-guards", OK, "")
	waitForFinding("webhooks", Failed, "has no CA")
	waitForFinding("admission", Failed, "port 9443")
	waitForFinding("manager", Failed, "0 of 2")
	testenv.RequireNoError(t, server.Patch(ctx, &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: "sallyport-sidecar"}},
		newMergePatch(`{"spec":{"validationActions":["Warn"]}}`)))
	waitForFinding("tamper-guards", Failed, "sallyport-sidecar is not enforced")

	rotationCtx, stop := context.WithCancel(ctx)
	defer stop()
	_, err := certrotation.Start(rotationCtx, server.Config, namespace, clock.RealClock{})
	testenv.RequireNoError(t, err)
	waitForFinding("webhooks", OK, "")
	const providerSelector = `{"matchExpressions": [{"key": "control-plane", "operator": "DoesNotExist"}]}`
	setField := func(object client.Object, path, value string) {
		testenv.RequireNoError(t, server.Patch(ctx, object, client.RawPatch(types.JSONPatchType, fmt.Appendf(nil, `[{"op": "add", "path": %q, "value": %s}]`, path, value))))
	}
	for _, configuration := range []client.Object{&admissionv1.MutatingWebhookConfiguration{}, &admissionv1.ValidatingWebhookConfiguration{}} {
		configuration.SetName(protocol.WebhookConfiguration)
		for _, selector := range []string{"namespaceSelector", "objectSelector"} {
			setField(configuration, "/webhooks/1/"+selector, providerSelector)
			waitForFinding("webhooks", Failed, selector+" !control-plane")
			setField(configuration, "/webhooks/1/"+selector, "{}")
			waitForFinding("webhooks", OK, "")
		}
		if configuration.GetAnnotations()["admissions.enforcer/disabled"] != "true" {
			t.Errorf("%T does not opt out of AKS's namespace exemptions", configuration)
		}
	}
	setField(&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: "sallyport-managed"}}, "/spec/matchConstraints/namespaceSelector", providerSelector)
	waitForFinding("tamper-guards", Failed, "namespaceSelector !control-plane")

	d.Now = d.Now.AddDate(0, 0, 350)
	waitForFinding("webhooks", Failed, "valid only until")
}

func TestUnboundAuditVolumeSuggestsAStorageClass(t *testing.T) {
	pod := corev1.Pod{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "pod has unbound immediate PersistentVolumeClaims"},
	}}}
	if _, remedy := diagnosePods([]corev1.Pod{pod}); !strings.Contains(remedy, "StorageClass") {
		t.Errorf("the remedy is %q, expected it to mention a StorageClass", remedy)
	}
}
