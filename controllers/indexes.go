package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// Field indexes of the manager's cache.
const (
	// templateRefIndex indexes an AgentWorkspace by spec.templateRef.name.
	templateRefIndex = "templateRef"
	// controllerNameIndex indexes an AgentWorkspace by the name of its controller owner. That is a ToolServer if the
	// workspace runs a stdio server.
	controllerNameIndex = "controllerName"
	// serverRefIndex indexes a ToolGrant by spec.serverRef.name.
	serverRefIndex = "serverRef"
	// secretRefIndex indexes an AgentWorkspace, WorkspaceTemplate or ToolServer by the Secrets that its spec names.
	secretRefIndex = "secretRef"
	// callerNamespaceIndex indexes a ToolGrant by the namespace whose workspaces it can select, and an AgentWorkspace
	// by its own namespace. For a namespace that the manager does not watch, a list by this index is empty, whereas a
	// list in that namespace would fail.
	callerNamespaceIndex = "callerNamespace"
)

// addIndexes registers every field index that the reconcilers use.
func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	return errors.Join(
		addIndex(ctx, indexer, templateRefIndex, func(workspace *v1alpha1.AgentWorkspace) []string {
			if ref := workspace.Spec.TemplateRef; ref != nil {
				return []string{ref.Name}
			}
			return nil
		}),
		addIndex(ctx, indexer, controllerNameIndex, func(workspace *v1alpha1.AgentWorkspace) []string {
			if owner := metav1.GetControllerOfNoCopy(workspace); owner != nil {
				return []string{owner.Name}
			}
			return nil
		}),
		addIndex(ctx, indexer, serverRefIndex, func(grant *v1alpha1.ToolGrant) []string {
			return []string{grant.Spec.ServerRef.Name}
		}),
		addIndex(ctx, indexer, secretRefIndex, func(workspace *v1alpha1.AgentWorkspace) []string {
			return listSecretNames(workspace.Spec.NamedSecrets())
		}),
		addIndex(ctx, indexer, secretRefIndex, func(template *v1alpha1.WorkspaceTemplate) []string {
			return listSecretNames(template.Spec.NamedSecrets())
		}),
		addIndex(ctx, indexer, secretRefIndex, func(server *v1alpha1.ToolServer) []string {
			return listSecretNames(server.Spec.SecretKeyRefs())
		}),
		addIndex(ctx, indexer, callerNamespaceIndex, func(grant *v1alpha1.ToolGrant) []string {
			return []string{cmp.Or(grant.Spec.Workspaces.Namespace, grant.Namespace)}
		}),
		addIndex(ctx, indexer, callerNamespaceIndex, func(workspace *v1alpha1.AgentWorkspace) []string {
			return []string{workspace.Namespace}
		}),
	)
}

// addIndex registers the field index for the kind that extractValues takes.
func addIndex[T any, P pointerTo[T]](ctx context.Context, indexer client.FieldIndexer, index string, extractValues func(P) []string) error {
	objectType := P(new(T))
	if err := indexer.IndexField(ctx, objectType, index, func(object client.Object) []string { return extractValues(object.(P)) }); err != nil {
		return fmt.Errorf("failed to index %s by %s: %w", getKind(objectType), index, err)
	}
	return nil
}

func listSecretNames(refs []v1alpha1.SecretKeyRef) []string {
	names := make([]string, len(refs))
	for i, ref := range refs {
		names[i] = ref.Name
	}
	return names
}
