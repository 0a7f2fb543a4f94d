package integration

import (
	"fmt"
	"testing"

	"sallyport.dev/sallyport/test/testenv"
)

func TestAdmissionRejectsMaxWritesOnAReadEgressRule(t *testing.T) {
	f := newFixture(t, "")
	for kind, spec := range map[string]string{
		"AgentWorkspace":    `{sandbox: {image: a}, egress: [%s]}`,
		"WorkspaceTemplate": `{sandbox: {image: a}, egress: [%s]}`,
		"ToolServer":        `{stdio: {image: a, command: [a], egress: [%s]}, tools: [{name: list, effect: Read, inputSchema: {type: object}}]}`,
	} {
		t.Run(kind, func(t *testing.T) {
			apply := func(method string) error {
				rule := fmt.Sprintf(`{name: api, host: api.example, methods: [%s], whenTainted: Deny, limits: {maxWrites: 5}}`, method)
				return f.ApplyYAML(testenv.FormatManifest(kind, "limited", fmt.Sprintf(spec, rule)))
			}
			expectError(t, apply("GET"), "egress[0].limits.maxWrites: Forbidden")
			testenv.RequireNoError(t, apply("POST"))
		})
	}
}
