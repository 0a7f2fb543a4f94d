package controllers

import (
	"context"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/testenv"
)

// fakeIndexer registers field indexes with the builder of a fake client.
type fakeIndexer struct{ builder *fake.ClientBuilder }

func (i fakeIndexer) IndexField(_ context.Context, object client.Object, field string, extractValues client.IndexerFunc) error {
	i.builder.WithIndex(object, field, extractValues)
	return nil
}

func TestSecretEventMapsToWorkspacesThatUseIt(t *testing.T) {
	scheme := runtime.NewScheme()
	testenv.RequireNoError(t, v1alpha1.AddToScheme(scheme))
	builder := fake.NewClientBuilder().WithScheme(scheme)
	testenv.RequireNoError(t, addIndexes(t.Context(), fakeIndexer{builder}))
	addObject := func(object client.Object, name, manifest string) {
		testenv.RequireNoError(t, yaml.UnmarshalStrict([]byte(manifest), object))
		object.SetNamespace("team")
		object.SetName(name)
		builder.WithObjects(object)
	}
	addObject(&v1alpha1.WorkspaceTemplate{}, "base", `spec: {egress: [{credential: {header: {secretKeyRef: {name: in-template}}}}]}`)
	addObject(&v1alpha1.ToolServer{}, "tools", `spec: {stdio: {secretEnv: [{secretKeyRef: {name: in-server}}]}}`)
	addObject(&v1alpha1.AgentWorkspace{}, "direct", `spec: {egress: [{credential: {header: {secretKeyRef: {name: in-workspace}}}}]}`)
	addObject(&v1alpha1.AgentWorkspace{}, "templated", `spec: {templateRef: {name: base}}`)
	addObject(&v1alpha1.AgentWorkspace{}, "stdio", `metadata: {ownerReferences: [{kind: ToolServer, name: tools, controller: true}]}`)
	reconciler := &workspaceReconciler{client: kubeClient{Client: builder.Build()}}

	for _, c := range []struct {
		namespace, secret string
		expected          []string
	}{
		{"team", "in-workspace", []string{"direct"}},
		{"team", "in-template", []string{"templated"}},
		{"team", "in-server", []string{"stdio"}},
		{"team", "unused", nil},
		{"other", "in-workspace", nil},
	} {
		t.Run(c.secret+" of "+c.namespace, func(t *testing.T) {
			var names []string
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: c.secret}}
			for _, request := range reconciler.mapSecretToWorkspaces(t.Context(), secret) {
				names = append(names, request.Name)
			}
			if !slices.Equal(names, c.expected) {
				t.Errorf("enqueued %q, expected %q", names, c.expected)
			}
		})
	}
}
