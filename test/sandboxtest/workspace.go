// Package sandboxtest starts sandboxes in a testenv.Fixture, and detects the packets that leave them.
package sandboxtest

import (
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/test/testenv"
)

// ToolboxImage has bash, curl, git and Python.
const ToolboxImage = "sallyport.local/toolbox:dev"

// IdleScript sleeps until it receives SIGTERM.
const IdleScript = "trap exit TERM; sleep infinity & wait"

// FormatCommand returns, in YAML, a container command that runs script with bash.
func FormatCommand(script string) string {
	command, _ := json.Marshal([]string{"bash", "-c", sandbox.EscapeVariableReferences(script)}) // Strings always encode.
	return string(command)
}

// FormatSandbox returns, in YAML's flow style, the sandbox field of an agent that runs script in ToolboxImage.
// fields are further fields of the sandbox.
func FormatSandbox(script string, fields ...string) string {
	if !strings.Contains(strings.Join(fields, ""), "resources:") {
		fields = append(fields, "resources: {requests: {cpu: 5m, memory: 16Mi}}")
	}
	return fmt.Sprintf("sandbox: {image: %q, command: %s, %s}", ToolboxImage, FormatCommand(script), strings.Join(fields, ", "))
}

// ApplyWorkspace applies an AgentWorkspace whose spec consists of fields, each in YAML's flow style.
func ApplyWorkspace(f *testenv.Fixture, name string, fields ...string) {
	f.T.Helper()
	f.MustApply(testenv.FormatManifest("AgentWorkspace", name, "{"+strings.Join(fields, ", ")+"}"))
}

// ApplyWarmPool applies a WorkspaceTemplate with warmCount warm pods, and waits until its pool is full.
func ApplyWarmPool(f *testenv.Fixture, name string, warmCount int32, fields ...string) {
	f.T.Helper()
	f.MustApply(testenv.FormatManifest("WorkspaceTemplate", name, fmt.Sprintf("{warm: %d, %s}", warmCount, strings.Join(fields, ", "))))
	WaitForWarmPool(f, name)
}

// WaitForWarmPool waits until the warm pool of the named WorkspaceTemplate is full.
func WaitForWarmPool(f *testenv.Fixture, name string) {
	f.T.Helper()
	template := &v1alpha1.WorkspaceTemplate{}
	testenv.WaitUntil(f.T, func() error {
		err := f.Get(f.T.Context(), f.ObjectKey(name), template)
		if err == nil && (template.Status.ObservedGeneration != template.Generation || template.Status.Warm != template.Spec.Warm) {
			err = fmt.Errorf("the warm pool of WorkspaceTemplate %s is not full: %+v", name, template.Status)
		}
		return err
	})
}

// WaitForReason returns the named workspace once the Ready condition of its current generation has reason, and a
// message that contains each of substrings.
func WaitForReason(f *testenv.Fixture, name, reason string, substrings ...string) *v1alpha1.AgentWorkspace {
	f.T.Helper()
	workspace := &v1alpha1.AgentWorkspace{}
	testenv.WaitUntil(f.T, func() error {
		if err := f.Get(f.T.Context(), f.ObjectKey(name), workspace); err != nil {
			return err
		}
		ready := meta.FindStatusCondition(workspace.Status.Conditions, v1alpha1.ConditionReady)
		matches := ready != nil && ready.Reason == reason && ready.ObservedGeneration == workspace.Generation
		for _, substring := range substrings {
			matches = matches && strings.Contains(ready.Message, substring)
		}
		if !matches {
			return fmt.Errorf("the Ready condition of workspace %s is %+v, expected the reason %s and %q", name, ready, reason, substrings)
		}
		return nil
	})
	return workspace
}

// WaitForAgent waits until the named workspace is running, and returns its agent container.
func WaitForAgent(f *testenv.Fixture, name string) testenv.Container {
	f.T.Helper()
	return GetAgentContainer(WaitForReason(f, name, "Running"))
}

// GetAgentContainer returns the agent container of the pod that the status of workspace names.
func GetAgentContainer(workspace *v1alpha1.AgentWorkspace) testenv.Container {
	return testenv.Container{Namespace: workspace.Namespace, Pod: workspace.Status.Identity.PodName, Name: sandbox.AgentContainer}
}
