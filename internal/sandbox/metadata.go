// Package sandbox builds the Kubernetes objects of a sandbox: a workspace's pod and the objects that isolate it. It
// does no I/O.
//
// All objects of one sandbox have the same name. Its NewServiceAccount owns the others, and is itself owned by an
// AgentWorkspace or, in a warm pool, by a WorkspaceTemplate. One write therefore transfers the whole sandbox.
package sandbox

import (
	"crypto/sha256"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// Labels of the objects that the manager creates. A ValidatingAdmissionPolicy lets only the manager change them.
const (
	// ManagedLabel is "true" on each of these objects. The manager's cache selects by it.
	ManagedLabel = "sallyport.dev/managed"
	// NameLabel is the sandbox's name, by which its NewNetworkPolicy selects its pod.
	NameLabel = "sallyport.dev/sandbox"
	// WorkspaceLabel names the workspace of a NewServiceAccount, pod or volume.
	WorkspaceLabel = "sallyport.dev/workspace"
	// PoolLabel names the template of a NewServiceAccount or pod that no workspace has claimed.
	PoolLabel = "sallyport.dev/pool"
	// RevisionLabel is the result of ComputeRevision for the spec that a pod was built from.
	RevisionLabel = "sallyport.dev/revision"
)

// Finalizer keeps a pod, its NewNetworkPolicy and its workspace until the containers have stopped.
const Finalizer = "sallyport.dev/sandbox"

// Names of the pod's containers.
const (
	AgentContainer   = "agent"
	SidecarContainer = "sidecar"
)

// GenerateName returns a sandbox name that is a valid label value. The same owner and seed give the same name.
func GenerateName(owner, seed string) string {
	return fmt.Sprintf("%s%.39s-%s", v1alpha1.WorkspaceAccountPrefix, strings.ReplaceAll(owner, ".", "-"), computeDigest([]byte(seed))[:10])
}

// Owner identifies the AgentWorkspace or WorkspaceTemplate that owns a sandbox, as a label and an owner reference.
type Owner struct {
	label string
	ref   metav1.OwnerReference
}

// NewWorkspaceOwner returns the Owner for the sandbox of workspace.
func NewWorkspaceOwner(workspace *v1alpha1.AgentWorkspace) Owner {
	return Owner{WorkspaceLabel, newControllerRef(v1alpha1.GroupVersion.String(), "AgentWorkspace", workspace)}
}

// NewPoolOwner returns the Owner for a sandbox in the warm pool of template.
func NewPoolOwner(template *v1alpha1.WorkspaceTemplate) Owner {
	return Owner{PoolLabel, newControllerRef(v1alpha1.GroupVersion.String(), "WorkspaceTemplate", template)}
}

// SetOwnerLabel labels a NewServiceAccount or pod with o, and removes any PoolLabel of a previous owner.
func (o Owner) SetOwnerLabel(object metav1.Object) {
	labels := object.GetLabels()
	delete(labels, PoolLabel)
	labels[o.label] = o.ref.Name
	object.SetLabels(labels)
}

// AdoptServiceAccount makes o the owner of account, and therefore of its sandbox.
func (o Owner) AdoptServiceAccount(account *corev1.ServiceAccount) {
	o.SetOwnerLabel(account)
	account.OwnerReferences = []metav1.OwnerReference{o.ref}
}

func newControllerRef(apiVersion, kind string, owner metav1.Object) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: apiVersion, Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true)}
}

func newObjectMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{ManagedLabel: "true", NameLabel: name}}
}

// newOwnedMeta returns the metadata for an object in account's sandbox.
func newOwnedMeta(account *corev1.ServiceAccount, finalizers ...string) metav1.ObjectMeta {
	meta := newObjectMeta(account.Namespace, account.Name)
	meta.OwnerReferences = []metav1.OwnerReference{newControllerRef("v1", "ServiceAccount", account)}
	meta.Finalizers = finalizers
	return meta
}

func computeDigest(content []byte) string { return fmt.Sprintf("%.10x", sha256.Sum256(content)) }
