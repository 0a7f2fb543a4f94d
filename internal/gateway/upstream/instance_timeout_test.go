package upstream

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sallyport.dev/sallyport/api/v1alpha1"
)

func TestCallWaitsForAStartingInstanceForHalfOfItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := New(Options{Instances: InstanceOptions{GetWorkspace: func(types.NamespacedName) *v1alpha1.AgentWorkspace { return nil }}})
		server := &v1alpha1.ToolServer{Spec: v1alpha1.ToolServerSpec{Stdio: &v1alpha1.StdioServer{}, Tools: []v1alpha1.Tool{{Name: "append"}}}}
		start := time.Now()
		_, err := client.CallTool(t.Context(), server, Call{Tool: "append", Timeout: time.Minute})
		if waited := time.Since(start); waited != time.Minute/2 || !errors.Is(err, ErrNotExecuted) {
			t.Errorf("waited %s and got %v, expected 30s and ErrNotExecuted", waited, err)
		}
	})
}
