// Package integrity compares the pod that the API server admitted with the pod that the manager built. Every
// difference is rejected unless it is a default, is known to be harmless, or is in the installation's allowlist.
// It does no I/O.
package integrity

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// maxListed bounds each list in an error message, so that the fix fits in a condition.
const maxListed = 5

// Allowlist holds the paths at which admission may change a pod. The zero value is empty.
type Allowlist struct {
	patterns patterns
}

// Add adds a path, in which * matches any text within one segment. A path also covers everything below it.
func (a *Allowlist) Add(text string) error {
	parsed, err := parsePattern(text)
	if err != nil {
		return fmt.Errorf("failed to parse the allowed pod mutation %.100q: %w", text, err)
	}
	a.patterns = append(a.patterns, parsed)
	return nil
}

// MutationError lists why an admitted pod must not run. It holds paths and no values, which may be credentials.
type MutationError struct {
	// Unlisted are the mutations that an allowlist entry would allow.
	Unlisted []string
	// Forbidden are those that none can allow.
	Forbidden []string
}

func (e *MutationError) Error() string {
	message := "a mutating webhook or policy modified the pod: "
	const fix = "; exclude pods with the label sallyport.dev/managed from it"
	if len(e.Unlisted) == 0 {
		return message + summarizeList(e.Forbidden) + fix + ", because no allowlist entry permits this"
	}
	message += summarizeList(e.Unlisted) + fix + ", or list each path in the chart's allowedPodMutations"
	if len(e.Forbidden) > 0 {
		message += ". No allowlist entry permits: " + summarizeList(e.Forbidden)
	}
	return message
}

func summarizeList(items []string) string {
	if len(items) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxListed], ", "), len(items)-maxListed)
	}
	return strings.Join(items, ", ")
}

// Verify returns a *MutationError if admitted has a mutation that is not allowed. admitted is unstructured so that
// it keeps the fields of a newer Kubernetes, which the Go types would drop.
func (a Allowlist) Verify(built *corev1.Pod, admitted map[string]any) error {
	builtObject, err := runtime.DefaultUnstructuredConverter.ToUnstructured(built)
	if err != nil {
		return fmt.Errorf("failed to encode pod %q: %w", built.Name, err)
	}
	var admittedPod corev1.Pod
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(admitted, &admittedPod); err != nil {
		return fmt.Errorf("failed to decode the admitted pod %q: %w", built.Name, err)
	}
	trusted := findTrustedParts(built)
	var rejection MutationError
	for _, m := range diffObjects(nil, selectComparedFields(builtObject), selectComparedFields(admitted)) {
		description := fmt.Sprintf("%s %s", m.operation, m.path)
		switch {
		case m.isDefault(built):
		case trusted.isProtected(m):
			rejection.Forbidden = append(rejection.Forbidden, description)
		case !m.isHarmless(built) && !a.patterns.matchesPath(m.path):
			rejection.Unlisted = append(rejection.Unlisted, description)
		}
	}
	rejection.Forbidden = append(rejection.Forbidden, trusted.checkContainers(&admittedPod)...)
	if len(rejection.Unlisted)+len(rejection.Forbidden) > 0 {
		return &rejection
	}
	return nil
}

// selectComparedFields returns pod without its status and the metadata that the API server sets.
func selectComparedFields(pod map[string]any) map[string]any {
	metadata, _ := pod["metadata"].(map[string]any)
	selected := map[string]any{}
	for _, name := range []string{"name", "namespace", "labels", "annotations", "finalizers", "ownerReferences"} {
		selected[name] = metadata[name]
	}
	return map[string]any{"metadata": selected, "spec": pod["spec"]}
}
