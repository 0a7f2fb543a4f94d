package integrity

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// harmlessChanges may be added, changed or removed. They affect where and when the pod runs, and give it no access.
var harmlessChanges = mustParsePatterns(
	"spec.affinity", "spec.tolerations", "spec.topologySpreadConstraints", "spec.schedulerName",
	"spec.priority", "spec.priorityClassName", "spec.preemptionPolicy", "spec.overhead", "spec.imagePullSecrets",
	// Any other resource is a device or a network interface, and validation requires its request to equal its limit.
	"spec.*ontainers[*].resources.requests", "spec.*ontainers[*].resources.limits[cpu]",
	"spec.*ontainers[*].resources.limits[memory]", "spec.*ontainers[*].resources.limits[ephemeral-storage]",
)

// harmlessAdditions may be added. A value that the built pod has must stay.
var harmlessAdditions = mustParsePatterns(
	"metadata.labels", "metadata.finalizers", "spec.nodeSelector", "spec.schedulingGates", "spec.readinessGates",
	"spec.*ontainers[*].imagePullPolicy", "spec.securityContext.seLinuxOptions.level",
	// Each of these records what an admission plugin did, or is a hint to an autoscaler.
	"metadata.annotations[kubernetes.io/limit-ranger]", "metadata.annotations[autopilot.gke.io/*]",
	"metadata.annotations[openshift.io/scc]", "metadata.annotations[security.openshift.io/validated-scc-subject-type]",
	"metadata.annotations[policies.kyverno.io/last-applied-patches]", "metadata.annotations[kyverno.io/verify-images]",
	"metadata.annotations[gatekeeper.sh/mutation*]", "metadata.annotations[vpaObservedContainers]", "metadata.annotations[vpaUpdates]",
	"metadata.annotations[cluster-autoscaler.kubernetes.io/safe-to-evict]", "metadata.annotations[karpenter.sh/do-not-disrupt]",
)

// harmlessValues may be added with exactly this value: the API server's defaults, and settings that only restrict.
var harmlessValues = []struct {
	paths patterns
	value any
}{
	{mustParsePatterns("spec.*ontainers[*].terminationMessagePath"), corev1.TerminationMessagePathDefault},
	{mustParsePatterns("spec.*ontainers[*].terminationMessagePolicy"), string(corev1.TerminationMessageReadFile)},
	{mustParsePatterns("spec.*ontainers[*].*Probe.successThreshold", "spec.*ontainers[*].*Probe.timeoutSeconds"), int64(1)},
	{mustParsePatterns("spec.*ontainers[*].*Probe.periodSeconds"), int64(10)},
	{mustParsePatterns("spec.*ontainers[*].*Probe.failureThreshold"), int64(3)},
	{mustParsePatterns("spec.*ontainers[*].*Probe.httpGet.path"), "/"},
	{mustParsePatterns("spec.*ontainers[*].*Probe.httpGet.scheme"), string(corev1.URISchemeHTTP)},
	{mustParsePatterns("spec.*ontainers[*].env[*].valueFrom.fieldRef.apiVersion"), "v1"},
	{mustParsePatterns("spec.volumes[*].*.defaultMode"), int64(corev1.ProjectedVolumeSourceDefaultMode)},
	{mustParsePatterns("spec.*ontainers[*].securityContext.runAsNonRoot"), true},
	{mustParsePatterns("spec.*ontainers[*].securityContext.privileged"), false},
	{mustParsePatterns("spec.*ontainers[*].securityContext.seccompProfile.type"), string(corev1.SeccompProfileTypeRuntimeDefault)},
	{mustParsePatterns("metadata.annotations[seccomp.security.alpha.kubernetes.io/pod]"), "runtime/default"},
}

var (
	imagePaths      = mustParsePatterns("spec.*ontainers[*].image")
	pullPolicyPaths = mustParsePatterns("spec.*ontainers[*].imagePullPolicy")
	digestSuffix    = regexp.MustCompile(`^@sha256:[0-9a-f]{64}$`)
)

// isDefault reports whether the mutation adds one of harmlessValues, or the deprecated alias of serviceAccountName.
func (m mutation) isDefault(built *corev1.Pod) bool {
	if m.operation != added {
		return false
	}
	for _, harmless := range harmlessValues {
		if m.value == harmless.value && harmless.paths.matchesPath(m.path) {
			return true
		}
	}
	return m.path.String() == "spec.serviceAccount" && m.value == built.Spec.ServiceAccountName
}

// isHarmless reports whether the mutation is allowed without an allowlist entry.
func (m mutation) isHarmless(built *corev1.Pod) bool {
	switch {
	case imagePaths.matchesPath(m.path):
		// A signature verifier pins the tag that it has verified to its digest.
		image, _ := m.value.(string)
		return slices.ContainsFunc(listContainers(built), func(container corev1.Container) bool {
			suffix, ok := strings.CutPrefix(image, container.Image)
			return container.Name == m.path[2].name && ok && digestSuffix.MatchString(suffix)
		})
	case pullPolicyPaths.matchesPath(m.path) && m.value == string(corev1.PullAlways):
		return true
	}
	return harmlessChanges.matchesPath(m.path) || m.operation == added && harmlessAdditions.matchesPath(m.path)
}

func listContainers(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
}
