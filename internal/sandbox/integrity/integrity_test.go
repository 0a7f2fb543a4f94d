package integrity

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/sandbox"
)

func buildPod() *corev1.Pod {
	owner := sandbox.NewWorkspaceOwner(&v1alpha1.AgentWorkspace{ObjectMeta: metav1.ObjectMeta{Name: "coder"}})
	spec := &v1alpha1.Sandbox{Image: "agent:1"}
	pod := sandbox.NewPod(sandbox.NewServiceAccount("team", "sallyport-ws-coder", owner), owner, spec, sandbox.Sidecar{Image: "sidecar:1"})
	pod.Spec.NodeSelector["pool"] = "agents"
	return pod
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// verifyPatched verifies the built pod with a strategic merge patch applied.
func verifyPatched(t *testing.T, patchYAML string, allowedPaths ...string) *MutationError {
	t.Helper()
	var allowlist Allowlist
	for _, path := range allowedPaths {
		requireNoError(t, allowlist.Add(path))
	}
	built := buildPod()
	original, err := runtime.DefaultUnstructuredConverter.ToUnstructured(built)
	requireNoError(t, err)
	var patch map[string]any
	requireNoError(t, utilyaml.Unmarshal([]byte(patchYAML), &patch))
	admitted, err := strategicpatch.StrategicMergeMapPatch(original, patch, built)
	requireNoError(t, err)
	err = allowlist.Verify(built, admitted)
	rejection, isRejected := errors.AsType[*MutationError](err)
	if !isRejected {
		requireNoError(t, err)
	}
	return rejection
}

const restrictedFields = "allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}"

func patchAgent(fields string) string {
	return "spec: {containers: [{name: agent, " + fields + "}]}"
}

func patchSidecar(fields string) string {
	return "spec: {initContainers: [{name: sidecar, " + fields + "}]}"
}

func addContainer(fields string) string {
	return "spec: {containers: [{name: injected, image: a, " + fields + "}]}"
}

func TestHarmlessMutationIsAllowed(t *testing.T) {
	for name, patch := range map[string]string{
		"none":             "{}",
		"label":            "metadata: {labels: {team: a}}",
		"queue":            "{metadata: {finalizers: [example.com/queue]}, spec: {schedulingGates: [{name: example.com/queue}]}}",
		"node selector":    "spec: {nodeSelector: {zone: a}, schedulerName: packing}",
		"resources":        patchSidecar("resources: {requests: {cpu: 50m}, limits: {cpu: null, ephemeral-storage: 1Gi}}"),
		"image digest":     patchSidecar("image: sidecar:1@sha256:" + strings.Repeat("0", 64)),
		"seccomp profile":  patchSidecar("securityContext: {seccompProfile: {type: RuntimeDefault}}"),
		"plugin's comment": "metadata: {annotations: {autopilot.gke.io/resource-adjustment: a}}",
	} {
		t.Run(name, func(t *testing.T) {
			if rejection := verifyPatched(t, patch); rejection != nil {
				t.Error(rejection)
			}
		})
	}
}

func TestUnlistedMutationIsRejectedUntilItsPathIsListed(t *testing.T) {
	for expected, patch := range map[string]string{
		"added spec.fieldOfANewerVersion.enabled":                               "spec: {fieldOfANewerVersion: {enabled: true}}",
		"added spec.hostAliases":                                                "spec: {hostAliases: [{ip: 192.0.2.1}]}",
		"added spec.runtimeClassName":                                           "spec: {runtimeClassName: other}",
		"added spec.resourceClaims":                                             "spec: {resourceClaims: [{name: interface}]}",
		"changed spec.nodeSelector[pool]":                                       "spec: {nodeSelector: {pool: system}}",
		"removed spec.securityContext.seccompProfile.type":                      "spec: {securityContext: {seccompProfile: null}}",
		"added metadata.annotations[iam.example.com/role]":                      "metadata: {annotations: {iam.example.com/role: admin}}",
		"added spec.containers[agent].envFrom":                                  patchAgent("envFrom: [{secretRef: {name: cloud}}]"),
		"changed spec.containers[agent].env[HOME].value":                        patchAgent("env: [{name: HOME, value: /tmp}]"),
		"changed spec.containers[agent].image":                                  patchAgent("image: other:1@sha256:" + strings.Repeat("0", 64)),
		"changed spec.containers[agent].securityContext.runAsUser":              patchAgent("securityContext: {runAsUser: 2000}"),
		"added spec.containers[agent].securityContext.seccompProfile.type":      patchAgent("securityContext: {seccompProfile: {type: Unconfined}}"),
		"added spec.containers[agent].resources.limits[example.com/sriov]":      patchAgent("resources: {limits: {example.com/sriov: 1}}"),
		"changed spec.containers[agent].securityContext.readOnlyRootFilesystem": patchAgent("securityContext: {readOnlyRootFilesystem: false}"),
		"added spec.initContainers[sidecar].env[OTEL_ENDPOINT]":                 patchSidecar("env: [{name: OTEL_ENDPOINT, value: a}]"),
		"changed spec.initContainers[sidecar].image":                            patchSidecar("image: mirror.example.com/sidecar:1"),
		"added spec.containers[injected]":                                       addContainer("securityContext: {runAsUser: 2000, " + restrictedFields + "}"),
	} {
		t.Run(expected, func(t *testing.T) {
			if rejection := verifyPatched(t, patch, "spec.volumes[other]"); rejection == nil || !slices.Equal(rejection.Unlisted, []string{expected}) {
				t.Errorf("got %v, expected only %q", rejection, expected)
			}
			_, path, _ := strings.Cut(expected, " ")
			if rejection := verifyPatched(t, patch, path); rejection != nil {
				t.Errorf("with %s in the allowlist: %v", path, rejection)
			}
		})
	}
}

func TestNoAllowlistLetsAContainerActAsTheSidecar(t *testing.T) {
	const ownUser = "securityContext: {runAsUser: 2000, " + restrictedFields + "}"
	for _, test := range []struct{ name, patch, expected string }{
		{"sidecar's UID", addContainer("securityContext: {runAsUser: 65533, " + restrictedFields + "}"), "runAsUser other than"},
		{"image's UID", addContainer("securityContext: {" + restrictedFields + "}"), "runAsUser other than"},
		{"pod's UID", "spec: {securityContext: {runAsUser: 65533}, containers: [{name: agent, securityContext: {runAsUser: null}}]}", "runAsUser other than"},
		{"default capabilities", addContainer("securityContext: {runAsUser: 0, allowPrivilegeEscalation: false}"), "drop ALL"},
		{"added capability", patchAgent("securityContext: {capabilities: {add: [NET_ADMIN]}}"), "add none"},
		{"setuid programs", patchAgent("securityContext: {allowPrivilegeEscalation: null}"), "allowPrivilegeEscalation"},
		{"privileged", patchAgent("securityContext: {privileged: true}"), "unprivileged"},
		{"token volume", addContainer(ownUser + ", volumeMounts: [{name: sidecar, mountPath: /a}]"), `must not mount the volume "sidecar"`},
		{
			"second token volume", `spec: {volumes: [{name: api, projected: {sources: [{serviceAccountToken: {path: token}}]}}],
  containers: [{name: agent, volumeMounts: [{name: api, mountPath: /a}]}]}`, `must not mount the volume "api"`,
		},
		{"changed token volume", "spec: {volumes: [{name: sidecar, projected: {sources: []}}]}", "spec.volumes[sidecar]"},
		{"sidecar's command", patchSidecar("command: [sh]"), "added spec.initContainers[sidecar].command"},
		{"sidecar's probe", patchSidecar("startupProbe: null"), "removed spec.initContainers[sidecar].startupProbe"},
		{"no sidecar", patchSidecar("$patch: delete"), "removed spec.initContainers[sidecar]"},
		{"host network", "spec: {hostNetwork: true}", "added spec.hostNetwork"},
		{"shared processes", "spec: {shareProcessNamespace: true}", "added spec.shareProcessNamespace"},
		{"service account", "spec: {serviceAccountName: admin}", "changed spec.serviceAccountName"},
		{"workspace label", "metadata: {labels: {sallyport.dev/workspace: other}}", "changed metadata.labels[sallyport.dev/workspace]"},
	} {
		t.Run(test.name, func(t *testing.T) {
			rejection := verifyPatched(t, test.patch, "spec.*", "metadata.*")
			if rejection == nil || len(rejection.Unlisted) > 0 || !strings.Contains(rejection.Error(), test.expected) {
				t.Errorf("got %v, expected a rejection with %q", rejection, test.expected)
			}
		})
	}
}

func TestDuplicateVariableIsRejectedWithoutItsValue(t *testing.T) {
	built, mutated := buildPod(), buildPod()
	mutated.Spec.Containers[0].Env = append(mutated.Spec.Containers[0].Env, corev1.EnvVar{Name: "HOME", Value: "credential"})
	admitted, err := runtime.DefaultUnstructuredConverter.ToUnstructured(mutated)
	requireNoError(t, err)
	err = Allowlist{}.Verify(built, admitted)
	if err == nil || !strings.Contains(err.Error(), "changed spec.containers[agent].env[HOME]") || strings.Contains(err.Error(), "credential") {
		t.Errorf("got %v, expected the path and not the value", err)
	}
}

func TestInvalidAllowlistEntryIsAnError(t *testing.T) {
	for _, text := range []string{"", "*", "spec", "volumes[a]", "spec.volumes[a", "spec.volumes[]", "spec..volumes", "spec." + strings.Repeat("a", maxPatternLength)} {
		t.Run(fmt.Sprintf("%.20q", text), func(t *testing.T) {
			if err := new(Allowlist).Add(text); err == nil || !strings.Contains(err.Error(), "such as") {
				t.Errorf("Add(%.20q) returned %v, expected an error with an example", text, err)
			}
		})
	}
}

func FuzzParsePattern(f *testing.F) {
	f.Add("spec.containers[*].env[OTEL_*]")
	f.Add("metadata.annotations[example.com/(team)+]")
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := parsePattern(text)
		if err != nil {
			return
		}
		var literal path
		for _, match := range patternSegment.FindAllStringSubmatch(text, -1) {
			literal = literal.appendSegment(segment{name: match[1] + match[2], isKey: match[1] != ""})
		}
		if literal.String() != text || !parsed.matchesPath(literal) || parsed.matchesPath(literal[:len(literal)-1]) {
			t.Errorf("pattern %q must match the path %q, and not its parent", text, literal)
		}
	})
}
