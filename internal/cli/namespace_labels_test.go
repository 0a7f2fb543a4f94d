package cli

import (
	"fmt"
	"testing"
)

func writeSelectingManifests(t *testing.T, policySpec, extraDocument string) string {
	t.Helper()
	return writeTempFile(t, "manifests.yaml", fmt.Sprintf(`
apiVersion: sallyport.dev/v1alpha1
kind: AgentWorkspace
metadata: {name: clerk}
spec: {egress: [{name: docs, host: docs.example}]}
---
apiVersion: sallyport.dev/v1alpha1
kind: AgentPolicy
metadata: {name: lockdown}
spec: {%s, rego: "package sallyport\ndeny contains \"locked\" if input.request"}
---
%s`, policySpec, extraDocument))
}

func TestUnknownNamespaceLabelsAreAnErrorOffline(t *testing.T) {
	const request, byLabel = `{"method": "GET", "url": "https://docs.example/"}`, "namespaceSelector: {matchLabels: {stage: live}}"
	buildNamespace := func(name, labels string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {%s}}}", name, labels)
	}
	unknown, known := writeSelectingManifests(t, byLabel, ""), writeSelectingManifests(t, byLabel, buildNamespace("default", ""))
	log := writeEvaluatedLog(t, known, true, request)
	for name, arguments := range map[string][]string{
		"check":   {"check", "-w", "clerk", "--call", writeTempFile(t, "calls.json", request)},
		"test":    {"test", "-w", "clerk", writeTempFile(t, "cases.yaml", `[{url: "https://docs.example/", expect: Allow}]`)},
		"explain": {"explain", "clerk"},
		"replay":  {"replay", "--audit", log},
		"suggest": {"suggest", "clerk", "--audit", log},
	} {
		t.Run(name, func(t *testing.T) {
			runCLI(t, "", append(arguments, "-f", known)...).expectOutput(t, 0)
			runCLI(t, "", append(arguments, "-f", unknown)...).expectOutput(t, 2, "AgentPolicy lockdown", "no Namespace default; add it with its labels")
		})
	}
	for name, c := range map[string]struct {
		policySpec, extraDocument string
		exitStatus                int
	}{
		"labels match":         {byLabel, buildNamespace("default", "stage: live"), 1},
		"another Namespace":    {byLabel, buildNamespace("other", "stage: live"), 2},
		"negative requirement": {"namespaceSelector: {matchExpressions: [{key: exempt, operator: DoesNotExist}]}", "", 2},
		"objects only":         {byLabel + ", appliesTo: [Objects]", "", 2},
		"empty selector":       {"namespaceSelector: {}", "", 1},
		"selected by name":     {"namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}", "", 1},
		"excluded by name":     {"namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: other, stage: live}}", "", 0},
	} {
		t.Run(name, func(t *testing.T) {
			manifests := writeSelectingManifests(t, c.policySpec, c.extraDocument)
			runCLI(t, request, "check", "-f", manifests, "-w", "clerk", "--call", "-").expectOutput(t, c.exitStatus)
		})
	}
}
