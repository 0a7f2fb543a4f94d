package integration

import (
	"fmt"
	"strings"
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/decision"
	"sallyport.dev/sallyport/test/testenv"
)

func TestToolServerAuthorNeedsPermissionToRestrictService(t *testing.T) {
	f := newFixture(t, "")
	bindRole := func(user, rules string) string {
		return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %s}, rules: [
  {apiGroups: [sallyport.dev], resources: [toolservers], verbs: ["*"]}, {apiGroups: [""], resources: [secrets], verbs: [get]}, %s]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %[1]s},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %[1]s}, subjects: [{kind: User, name: %[1]s}]}`, user, rules)
	}
	formatServer := func(name, service, fields string) string {
		return testenv.FormatManifest("ToolServer", name,
			`{mcp: {serviceRef: {name: `+service+`, port: 80}}, tools: [{name: t, inputSchema: {type: object}}], `+fields+`}`)
	}
	const credential = `credential: {header: {name: X-Key, secretKeyRef: {name: key, key: key}}}`
	f.MustApply(bindRole("author", ""), bindRole("network-author", `{apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create]}`),
		`{apiVersion: v1, kind: Service, metadata: {name: exempt, annotations: {sallyport.dev/allow-direct-ingress: "true"}}, spec: {ports: [{port: 80}]}}`,
		formatServer("stored", "database", ""))

	for _, c := range []struct {
		name, user, manifest string
		denied               bool
	}{
		{"with permission", "network-author", formatServer("permitted", "database", ""), false},
		{"with credential", "author", formatServer("authenticated", "database", credential), false},
		{"without permission", "author", formatServer("denied", "database", ""), true},
		{"credential removed", "author", formatServer("authenticated", "database", ""), true},
		{"exempt Service", "author", formatServer("exempt", "exempt", ""), false},
		{"stored with same Service", "author", formatServer("stored", "database", ""), false},
		{"stored with other Service", "author", formatServer("stored", "queue", ""), true},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := f.forSubtest(t)
			apply := func() error { return f.ImpersonateUser(c.user).ApplyYAML(t.Context(), f.Namespace, c.manifest) }
			if c.denied {
				err := apply()
				if denial, _ := decision.FindDenial(err); denial.Reason != v1alpha1.ReasonContextMismatch || !strings.Contains(denial.Message, "networkpolicies") {
					t.Errorf("apply returned %v, expected a denial that names networkpolicies", err)
				}
				return
			}
			testenv.WaitUntil(t, apply) // The authorizer may not have seen the RoleBinding yet.
		})
	}
}
