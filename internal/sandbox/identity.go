package sandbox

import (
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// NewServiceAccount returns the NewServiceAccount of a sandbox, which is its identity and owns its other objects.
func NewServiceAccount(namespace, name string, owner Owner) *corev1.ServiceAccount {
	account := &corev1.ServiceAccount{ObjectMeta: newObjectMeta(namespace, name), AutomountServiceAccountToken: new(false)}
	owner.AdoptServiceAccount(account)
	return account
}

// NewRole returns a Role that allows only the creation of ToolInvocations. The webhook restricts those to the workspace
// of account.
func NewRole(account *corev1.ServiceAccount) *rbacv1.Role {
	return &rbacv1.Role{
		ObjectMeta: newOwnedMeta(account),
		Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{v1alpha1.GroupVersion.Group}, Resources: []string{"toolinvocations"}, Verbs: []string{"create"},
		}},
	}
}

// NewRoleBinding returns the RoleBinding that binds account to its Role.
func NewRoleBinding(account *corev1.ServiceAccount) *rbacv1.RoleBinding {
	return &rbacv1.RoleBinding{
		ObjectMeta: newOwnedMeta(account),
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: account.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: account.Namespace, Name: account.Name}},
	}
}
