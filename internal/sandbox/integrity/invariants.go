package integrity

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sandbox"
)

// protectedPaths are those on which the pod's identity and network isolation depend. No allowlist entry covers them.
var protectedPaths = mustParsePatterns(
	"metadata.name", "metadata.namespace", "metadata.ownerReferences",
	"metadata.labels[sallyport.dev/*]", "metadata.annotations[sallyport.dev/*]", "metadata.finalizers[sallyport.dev/*]",
	"spec.schedulingGates[sallyport.dev/*]", "spec.serviceAccount*", "spec.automountServiceAccountToken",
	"spec.hostNetwork", "spec.hostPID", "spec.hostIPC", "spec.hostUsers", "spec.shareProcessNamespace",
	"spec.securityContext.sysctls[net.ipv4.ping_group_range]",
)

var (
	containerPaths = mustParsePatterns("spec.*ontainers[*]")
	volumePaths    = mustParsePatterns("spec.volumes[*]")
	// sidecarChanges and sidecarAdditions are all that may be allowed in a container that has the sidecar's UID.
	// Injectors add their variables and mounts to every container of a pod.
	sidecarChanges   = mustParsePatterns("spec.*ontainers[*].image*", "spec.*ontainers[*].resources")
	sidecarAdditions = mustParsePatterns("spec.*ontainers[*].env[*]", "spec.*ontainers[*].volumeMounts[*]")
)

// trustedParts are the parts of the built pod that the pod firewall and the gateway trust.
type trustedParts struct {
	// sidecarUID is the UID that the pod firewall lets reach the gateway, and containers are those that have it.
	sidecarUID int64
	containers []string
	// tokenVolumes hold the workspace's tokens.
	tokenVolumes []string
}

func findTrustedParts(built *corev1.Pod) (trusted trustedParts) {
	containers := listContainers(built)
	for _, container := range containers {
		if container.Name == sandbox.SidecarContainer {
			trusted.sidecarUID = ptr.Deref(resolveUID(built, container), 0)
		}
	}
	for _, container := range containers {
		if ptr.Equal(resolveUID(built, container), &trusted.sidecarUID) {
			trusted.containers = append(trusted.containers, container.Name)
		}
	}
	for _, volume := range built.Spec.Volumes {
		if hasWorkspaceToken(volume) {
			trusted.tokenVolumes = append(trusted.tokenVolumes, volume.Name)
		}
	}
	return trusted
}

// resolveUID returns the container's UID, or nil if its image decides it.
func resolveUID(pod *corev1.Pod, container corev1.Container) *int64 {
	return cmp.Or(
		ptr.Deref(container.SecurityContext, corev1.SecurityContext{}).RunAsUser,
		ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{}).RunAsUser,
	)
}

// hasWorkspaceToken reports whether volume projects a token that the gateway or the API server accepts.
func hasWorkspaceToken(volume corev1.Volume) bool {
	return volume.Projected != nil && slices.ContainsFunc(volume.Projected.Sources, func(source corev1.VolumeProjection) bool {
		token := source.ServiceAccountToken
		return token != nil && (token.Audience == "" || token.Audience == protocol.GatewayAudience)
	})
}

// isProtected reports whether no allowlist entry may cover the mutation.
func (t trustedParts) isProtected(m mutation) bool {
	switch {
	case containerPaths.matchesPath(m.path) && slices.Contains(t.containers, m.path[2].name):
		// The path of a whole variable or mount has five segments.
		addsItem := m.operation == added && len(m.path) == 5 && sidecarAdditions.matchesPath(m.path)
		return !addsItem && !sidecarChanges.matchesPath(m.path)
	case volumePaths.matchesPath(m.path):
		return slices.Contains(t.tokenVolumes, m.path[2].name)
	}
	return protectedPaths.matchesPath(m.path)
}

// checkContainers returns each way in which an untrusted container of admitted could act as the sidecar.
func (t trustedParts) checkContainers(admitted *corev1.Pod) (violations []string) {
	for _, container := range listContainers(admitted) {
		if slices.Contains(t.containers, container.Name) {
			continue
		}
		report := func(format string, args ...any) {
			violations = append(violations, fmt.Sprintf("container %q ", container.Name)+fmt.Sprintf(format, args...))
		}
		if uid := resolveUID(admitted, container); uid == nil || *uid == t.sidecarUID {
			report("must set a runAsUser other than the sidecar's, %d", t.sidecarUID)
		}
		// With CAP_SETUID, which runtimes grant by default, or with a setuid program, a process can change its UID.
		security := ptr.Deref(container.SecurityContext, corev1.SecurityContext{})
		if capabilities := security.Capabilities; capabilities == nil || len(capabilities.Add) > 0 || !slices.Contains(capabilities.Drop, "ALL") {
			report("must drop ALL capabilities and add none")
		}
		if ptr.Deref(security.Privileged, false) || ptr.Deref(security.AllowPrivilegeEscalation, true) {
			report("must be unprivileged and set allowPrivilegeEscalation to false")
		}
		for _, volume := range admitted.Spec.Volumes {
			isMounted := slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.Name == volume.Name })
			if isMounted && hasWorkspaceToken(volume) {
				report("must not mount the volume %q, which holds the workspace's tokens", volume.Name)
			}
		}
	}
	return violations
}
