package controllers

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/test/testenv"
)

func newPodWithStatus(t *testing.T, restartPolicy corev1.RestartPolicy, status string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{}
	testenv.RequireNoError(t, yaml.UnmarshalStrict([]byte(`{spec: {containers: [{resources: {limits: {memory: 64Mi}}}]}, status: `+status+`}`), pod))
	pod.Spec.RestartPolicy = restartPolicy
	return pod
}

func TestPodStateNamesCauseOfFailure(t *testing.T) {
	for _, c := range []struct{ status, reason, fragment string }{
		{`{conditions: [{type: PodScheduled, status: "False", message: Insufficient cpu}]}`, "Unschedulable", "Insufficient cpu"},
		{`{initContainerStatuses: [{name: sidecar, state: {running: {}}}]}`, "Sealing", "isolated"},
		{`{initContainerStatuses: [{name: sidecar, lastState: {terminated: {exitCode: 3, message: "old\nit leaks\n"}}}]}`, "NetworkNotSealed", "because it leaks"},
		{`{initContainerStatuses: [{name: sidecar, lastState: {terminated: {exitCode: 1, message: no gateway}}}]}`, "SidecarFailed", "no gateway"},
		{`{containerStatuses: [{name: agent, image: typo, state: {waiting: {reason: ImagePullBackOff}}}]}`, "ImageUnavailable", "typo"},
		{`{containerStatuses: [{name: agent, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {reason: OOMKilled}}}]}`, "OutOfMemory", "64Mi"},
		{`{containerStatuses: [{name: agent, state: {terminated: {reason: StartError, message: no such file}}}]}`, "CannotStart", "no such file"},
		{`{containerStatuses: [{name: agent, state: {terminated: {exitCode: 2, message: from the agent}}}]}`, "Exited", "status 2"},
		{`{phase: Failed, reason: Evicted, message: scratch exceeds the limit}`, "Evicted", "scratch"},
	} {
		t.Run(c.reason, func(t *testing.T) {
			got := computePodState(newPodWithStatus(t, corev1.RestartPolicyAlways, c.status))
			if got.reason != c.reason || !strings.Contains(got.message, c.fragment) || strings.Contains(got.message, "from the agent") {
				t.Errorf("got %+v, expected reason %s and a message with %q and no text from the agent", got, c.reason, c.fragment)
			}
		})
	}
}

func TestStdioServerStatusNamesServerAndKeepsQuotedText(t *testing.T) {
	pod := newPodWithStatus(t, corev1.RestartPolicyAlways,
		`{containerStatuses: [{name: agent, state: {terminated: {reason: StartError, message: "the agent.sh is missing"}}}]}`)
	for workspace, expected := range map[string]string{
		"coder":                "the agent's command could not be started: the agent.sh is missing",
		"sallyport-tool-files": "the server's command could not be started: the agent.sh is missing",
	} {
		t.Run(workspace, func(t *testing.T) {
			pod.Labels = map[string]string{sandbox.WorkspaceLabel: workspace}
			if got := computePodState(pod); got.message != expected {
				t.Errorf("message = %q, expected %q", got.message, expected)
			}
		})
	}
}

func TestJobOutcomeDependsOnRestartPolicy(t *testing.T) {
	const (
		succeeded = `containerStatuses: [{name: agent, containerID: a, state: {terminated: {exitCode: 0}}}]`
		failed    = `containerStatuses: [{name: agent, containerID: a, state: {terminated: {exitCode: 1}}}]`
		neverRan  = `containerStatuses: [{name: agent, state: {terminated: {exitCode: 137, reason: ContainerStatusUnknown}}}]`
	)
	for name, c := range map[string]struct {
		status string
		// expected holds the reasons for Always, OnFailure and Never. An empty reason means not finished.
		expected [3]string
	}{
		"succeeded":         {succeeded, [3]string{"", "Succeeded", "Succeeded"}},
		"failed":            {failed, [3]string{"", "", "Exited"}},
		"never ran":         {"phase: Failed, " + neverRan, [3]string{}},
		"evicted":           {"phase: Failed, reason: Evicted, " + succeeded, [3]string{"", "", "Evicted"}},
		"deadline exceeded": {"phase: Failed, reason: DeadlineExceeded, " + failed, [3]string{deadlineExceeded, deadlineExceeded, deadlineExceeded}},
	} {
		t.Run(name, func(t *testing.T) {
			var got [3]string
			for i, policy := range []corev1.RestartPolicy{corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever} {
				if outcome, finished := computeJobOutcome(newPodWithStatus(t, policy, "{"+c.status+"}"), true); finished {
					got[i] = outcome.reason
				}
			}
			if got != c.expected {
				t.Errorf("reasons = %q, expected %q", got, c.expected)
			}
		})
	}
}
