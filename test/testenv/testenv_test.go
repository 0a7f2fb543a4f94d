package testenv_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/testenv"
)

type recordingTB struct {
	testing.TB

	outcome string
}

func (r *recordingTB) Skipf(string, ...any)  { r.outcome = "skip" }
func (r *recordingTB) Fatalf(string, ...any) { r.outcome = "fail" }

func TestUnmetPrerequisiteSkipsButFailsInCI(t *testing.T) {
	unmet := errors.New("no cluster")
	for _, c := range []struct {
		name, ci string
		err      error
		expected string
	}{
		{"met", "", nil, ""},
		{"met in CI", "true", nil, ""},
		{"unmet", "", unmet, "skip"},
		{"unmet in CI", "true", unmet, "fail"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Setenv("CI", c.ci)
			recorder := recordingTB{TB: t}
			testenv.RequirePrerequisites(&recorder, func() error { return c.err })
			if recorder.outcome != c.expected {
				t.Errorf("outcome = %q, expected %q", recorder.outcome, c.expected)
			}
		})
	}
}

func TestPollUntilReturnsTheLastError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	pending := errors.New("still pending")
	if err := testenv.PollUntil(ctx, func() error { return pending }); !errors.Is(err, pending) || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, expected both the last error and the cancellation", err)
	}
}

func TestAPIServerHasTheKindsAndAppliesStrictly(t *testing.T) {
	server := testenv.MustStartAPIServer(t)
	namespace := server.CreateTestNamespace(t)
	testenv.RequireNoError(t, server.List(t.Context(), &v1alpha1.AgentWorkspaceList{}))

	server.MustApply(t, namespace, `
# A document may be empty, and its kind cluster-scoped.
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: empty}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {color: green}}
`)
	var settings corev1.ConfigMap
	testenv.RequireNoError(t, server.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "settings"}, &settings))
	if settings.Data["color"] != "green" {
		t.Errorf("data = %v, expected the color green", settings.Data)
	}

	err := server.ApplyYAML(t.Context(), namespace, `{apiVersion: v1, kind: ConfigMap, metadata: {name: typo}, dtaa: {}}`)
	if err == nil || !strings.Contains(err.Error(), "dtaa") {
		t.Errorf("an unknown field returned %v, expected a rejection", err)
	}
}
