package controllers_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/controllers"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

func applySecret(f *harness.Fixture, name string, labeled bool) {
	f.T.Helper()
	f.MustApply(fmt.Sprintf(
		`{apiVersion: v1, kind: Secret, metadata: {name: %s, labels: {sallyport.dev/credential: "%v"}}, stringData: {k: v}}`, name, labeled))
}

func formatCredential(secret string) string {
	return fmt.Sprintf(`credential: {header: {name: key, secretKeyRef: {name: %s, key: k}}}`, secret)
}

func TestGatewayReadsOnlySecretsThatAreNamedAndLabeled(t *testing.T) {
	f := newFixture(t)
	gateway := f.ImpersonateUser(harness.GatewayUser)
	waitForAccess := func(readable map[string]bool) {
		t.Helper()
		testenv.WaitUntil(t, func() error {
			for name, isReadable := range readable {
				if err := gateway.Get(t.Context(), f.ObjectKey(name), &corev1.Secret{}); isReadable && err != nil || !isReadable && !apierrors.IsForbidden(err) {
					return fmt.Errorf("reading Secret %s returned the error %s, expected it to be readable: %t", name, fmt.Sprint(err), isReadable)
				}
			}
			return nil
		})
	}
	for _, name := range []string{"server", "workspace", "template", "unnamed"} {
		applySecret(f, name, true)
	}
	applySecret(f, "unlabeled", false)
	formatEgress := func(secret string) string {
		return `{egress: [{name: model, host: model.example, ` + formatCredential(secret) + `}]}`
	}
	f.ApplySpec("AgentWorkspace", "other", formatEgress("unlabeled"))
	f.ApplySpec("AgentWorkspace", "coder", formatEgress("workspace"))
	f.ApplySpec("WorkspaceTemplate", "base", formatEgress("template"))
	f.ApplySpec("ToolServer", "tools", `{mcp: {serviceRef: {name: tools, port: 80}}, tools: [{name: a, inputSchema: {type: object}}], `+formatCredential("server")+`}`)
	waitForAccess(map[string]bool{"server": true, "workspace": true, "template": true, "unnamed": false, "unlabeled": false})

	applySecret(f, "server", false)
	f.ApplySpec("AgentWorkspace", "coder", `{suspend: false}`)
	waitForAccess(map[string]bool{"server": false, "workspace": false, "template": true})

	f.RequireNoError(f.Delete(t.Context(), &v1alpha1.WorkspaceTemplate{ObjectMeta: f.ObjectMeta("base")}))
	harness.WaitForDeletion[rbacv1.Role](f, protocol.GatewaySecretsRole)
	waitForAccess(map[string]bool{"template": false, "unnamed": false})
}

func TestSecretProblemNamesTheCause(t *testing.T) {
	f := sharedHarness.NewFixture(t)
	applySecret(f, "labeled", true)
	applySecret(f, "unlabeled", false)
	for _, c := range []struct{ name, secret, key, expected string }{
		{"usable", "labeled", "k", ""},
		{"missing key", "labeled", "other", "has no key other"},
		{"missing label", "unlabeled", "k", "give it the label"},
		{"missing Secret", "absent", "k", "does not exist"},
	} {
		t.Run(c.name, func(t *testing.T) {
			message, err := controllers.DescribeSecretProblem(t.Context(), f, f.Namespace, v1alpha1.SecretKeyRef{Name: c.secret, Key: c.key})
			testenv.RequireNoError(t, err)
			if !strings.Contains(message, c.expected) || (message == "") != (c.expected == "") {
				t.Errorf("message = %q, expected %q", message, c.expected)
			}
		})
	}
}
