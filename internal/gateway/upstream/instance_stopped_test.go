package upstream

import (
	"errors"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"sallyport.dev/sallyport/api/v1alpha1"
)

func TestCallWaitsOnlyForAnInstanceThatWillResume(t *testing.T) {
	byManager := map[string]string{v1alpha1.SuspendedByManagerAnnotation: "true"}
	for name, c := range map[string]struct {
		annotations                   map[string]string
		isServerSuspended, isStarting bool
	}{
		"stopped while idle":        {annotations: byManager, isStarting: true},
		"suspended with its server": {annotations: byManager, isServerSuspended: true},
		"suspended by a user":       {},
	} {
		t.Run(name, func(t *testing.T) {
			server := &v1alpha1.ToolServer{}
			var instance, primary v1alpha1.AgentWorkspace
			instance.Annotations, instance.Spec.Suspend, primary.Spec.Suspend = c.annotations, true, c.isServerSuspended
			workspaces := map[string]*v1alpha1.AgentWorkspace{"instance": &instance, server.WorkspaceName(): &primary}
			client := New(Options{Instances: InstanceOptions{GetWorkspace: func(key types.NamespacedName) *v1alpha1.AgentWorkspace { return workspaces[key.Name] }}})
			err := client.checkInstance(t.Context(), server, "instance", "read")
			if _, isStarting := errors.AsType[instanceStartingError](err); err == nil || isStarting != c.isStarting {
				t.Errorf("checkInstance returned %#v, expected an error with starting %t", err, c.isStarting)
			}
		})
	}
}
