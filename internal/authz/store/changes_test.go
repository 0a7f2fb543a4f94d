package store

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/api/v1alpha1"
)

func TestOnChangeNotifiesOnlyAffectedWorkspaces(t *testing.T) {
	const templateSpec = `spec: {inputs: Trusted, egress: [{name: docs, host: docs.example}]}`
	newWorkspace := func(metadata, fields string) metav1.Object {
		return parseObject[v1alpha1.AgentWorkspace]("coder"+metadata, `spec: {templateRef: {name: base}}`+fields)
	}
	newTemplate := func(name, fields string) metav1.Object {
		return parseObject[v1alpha1.WorkspaceTemplate](name, "%s", fields)
	}
	newPolicy := func(metadata, spec string) metav1.Object {
		return parseObject[v1alpha1.AgentPolicy](metadata, `spec: {rego: "package sallyport\ndeny contains \"no\" if false", %s}`, spec)
	}
	newNamespace := func(name string, labels map[string]string) metav1.Object {
		return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
	}
	const productionOnly = `namespaceSelector: {matchLabels: {stage: production}}`
	for name, c := range map[string]struct {
		object           metav1.Object
		remove, expected bool
	}{
		"template status":        {object: newTemplate("base", templateSpec+`, status: {observedGeneration: 2}`)},
		"other template":         {object: newTemplate("other", templateSpec)},
		"template rules":         {object: newTemplate("base", `spec: {inputs: Trusted}`), expected: true},
		"template deleted":       {object: newTemplate("base", templateSpec), remove: true, expected: true},
		"workspace status":       {object: newWorkspace("", `, status: {observedGeneration: 2}`)},
		"workspace write counts": {object: newWorkspace(`, annotations: {sallyport.dev/writes: "{}"}`, "")},
		"workspace labels":       {object: newWorkspace(`, labels: {a: b}`, ""), expected: true},
		"workspace tainted":      {object: newWorkspace(`, annotations: {sallyport.dev/tainted: page}`, ""), expected: true},
		"workspace finished":     {object: newWorkspace("", `, status: {phase: Succeeded}`), expected: true},
		"workspace pod":          {object: newWorkspace("", `, status: {identity: {podUID: next}}`), expected: true},
		"workspace terminating":  {object: newWorkspace(`, deletionTimestamp: "2026-01-01T00:00:00Z"`, ""), expected: true},
		"workspace replaced":     {object: newWorkspace(`, uid: next`, ""), expected: true},
		"workspace deleted":      {object: newWorkspace("", ""), remove: true, expected: true},
		"policy status":          {object: newPolicy("all, uid: all, generation: 1, resourceVersion: '2'", "")},
		"policy for others":      {object: newPolicy("new", productionOnly)},
		"policy for calls":       {object: newPolicy("new", `appliesTo: [Calls]`)},
		"policy edited":          {object: newPolicy("all, uid: all, generation: 2", ""), expected: true},
		"policy added":           {object: newPolicy("new", ""), expected: true},
		"other namespace":        {object: newNamespace("other", map[string]string{"stage": "production"})},
		"unselected label":       {object: newNamespace("team", map[string]string{"stage": "test"})},
		"selected label":         {object: newNamespace("team", map[string]string{"stage": "production"}), expected: true},
	} {
		t.Run(name, func(t *testing.T) {
			store := NewStore()
			store.Put(newTemplate("base", templateSpec))
			store.Put(newWorkspace("", ""))
			store.Put(newPolicy("all, uid: all, generation: 1", ""))
			store.Put(newPolicy("production", productionOnly))
			notified := false
			defer store.OnChange(workspaceKey, func() { notified = true })()
			if store.setObject(c.object, !c.remove); notified != c.expected {
				t.Errorf("notified is %t, expected %t", notified, c.expected)
			}
		})
	}
}
