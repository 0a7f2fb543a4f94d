package webhooks

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"sallyport.dev/sallyport/api/v1alpha1"
)

func TestInvalidStoredSpecIsAcceptedOnlyUnchanged(t *testing.T) {
	buildServer := func(toolName string) *v1alpha1.ToolServer {
		costlySchema := `{"type":"object","propertyNames":{"pattern":"(?:abcdefghijklmnopqrstuvwxyzabcdefghijklmnopqrstuvwxyz){1000}"}}`
		return &v1alpha1.ToolServer{Spec: v1alpha1.ToolServerSpec{Tools: []v1alpha1.Tool{
			{Name: toolName, InputSchema: runtime.RawExtension{Raw: []byte(costlySchema)}},
		}}}
	}
	for name, c := range map[string]struct {
		stored   *v1alpha1.ToolServer
		accepted bool
	}{"create": {nil, false}, "changed spec": {buildServer("old"), false}, "unchanged spec": {buildServer("get"), true}} {
		t.Run(name, func(t *testing.T) {
			if err := validateSpec(buildServer("get"), c.stored); (err == nil) != c.accepted {
				t.Errorf("got %v, expected accepted = %t", err, c.accepted)
			}
		})
	}
}
