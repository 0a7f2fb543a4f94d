package chart

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sallyport.dev/sallyport/internal/manager/certrotation"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/testenv"
)

func TestWatchNamespacesLimitsClusterRolesToClusterScopedResources(t *testing.T) {
	mapper := testenv.MustStartAPIServer(t).RESTMapper()
	defaultRoles := decodeObjects[rbacv1.ClusterRole](t, renderChart(t), "ClusterRole")
	restrictedRoles := decodeObjects[rbacv1.ClusterRole](t, renderChart(t, "--set=watchNamespaces={team}"), "ClusterRole")
	for _, key := range []string{"ClusterRole sallyport-manager", "ClusterRole sallyport-gateway"} {
		for _, rule := range defaultRoles[key].Rules {
			for _, resource := range rule.Resources {
				parentResource, _, _ := strings.Cut(resource, "/")
				kind, err := mapper.KindFor(schema.GroupVersionResource{Group: rule.APIGroups[0], Resource: parentResource})
				testenv.RequireNoError(t, err)
				mapping, err := mapper.RESTMapping(kind.GroupKind())
				testenv.RequireNoError(t, err)
				// An AgentPolicy's events go to the namespace default.
				expected := mapping.Scope.Name() == meta.RESTScopeNameRoot || resource == "events"
				if got := slices.ContainsFunc(restrictedRoles[key].Rules, func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, resource) }); got != expected {
					t.Errorf("%s has a rule for %s: %t, expected %t", key, resource, got, expected)
				}
			}
		}
	}
}

func TestCertManagerIssuesTheSecretThatTheManagerWatches(t *testing.T) {
	type certificate struct {
		Spec struct {
			SecretName string
			DNSNames   []string
			IssuerRef  struct{ Kind, Name string }
		}
	}
	defaultObjects := decodeObjects[map[string]any](t, renderChart(t, "--namespace=agents"))
	for _, test := range []struct{ name, values, renderedIssuer string }{
		{"default issuer", "", "Issuer sallyport-webhook"},
		{"existing issuer", "certManager.issuerRef.kind=ClusterIssuer,certManager.issuerRef.name=company", ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			manifests := renderChart(t, "--namespace=agents", "--set=certManager.enabled=true", "--set="+test.values)
			spec := decodeObjects[certificate](t, manifests, "Certificate")["Certificate sallyport-webhook"].Spec
			if spec.SecretName != certrotation.IssuedSecret || !slices.Equal(spec.DNSNames, []string{protocol.WebhookService + ".agents.svc"}) {
				t.Errorf("the manager would not serve %+v", spec)
			}
			certManagerObjects := decodeObjects[map[string]any](t, manifests)
			if _, rendered := certManagerObjects["Issuer "+spec.IssuerRef.Name]; rendered != (test.renderedIssuer != "") || !rendered && spec.IssuerRef.Name != "company" {
				t.Errorf("the issuer is %+v, and is rendered: %t", spec.IssuerRef, rendered)
			}
			delete(certManagerObjects, "Certificate sallyport-webhook")
			delete(certManagerObjects, test.renderedIssuer)
			if diff := cmp.Diff(defaultObjects, certManagerObjects); diff != "" || bytes.Contains(manifests, []byte("inject-ca-from")) {
				t.Errorf("the webhooks must still fail closed, with a caBundle that only the manager writes:\n%s", diff)
			}
		})
	}
}
