package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// WorkspaceTemplate holds settings that many workspaces share. Referring to it requires the RBAC verb use.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=sallyport
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63",message="the name must be at most 63 characters, since it labels warm pods"
// +kubebuilder:printcolumn:name="Warm",type=integer,JSONPath=`.status.warm`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type WorkspaceTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec WorkspaceTemplateSpec `json:"spec"`
	// +optional
	// +kubebuilder:default={observedGeneration: 0}
	Status WorkspaceTemplateStatus `json:"status,omitzero"`
}

// WorkspaceTemplateSpec defines the settings that workspaces inherit, and the warm pool.
// +kubebuilder:validation:XValidation:rule="self.?warm.orValue(0) == 0 || (has(self.sandbox) && self.sandbox.?restartPolicy.orValue('Always') == 'Always' && !has(self.sandbox.activeDeadlineSeconds))",message="only a long-running sandbox can be warm: restartPolicy Always, and no activeDeadlineSeconds"
// +kubebuilder:validation:XValidation:rule="self.?warm.orValue(0) == 0 || !has(self.sandbox) || !has(self.sandbox.storage)",message="a sandbox with storage cannot be warm, since its volume depends on the workspace's name"
type WorkspaceTemplateSpec struct {
	Profile `json:",inline"`

	// Warm is the size of the warm pool: pods that are started, with their network isolation verified, in advance.
	// Such a pod has no permissions until a workspace claims it.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Warm int32 `json:"warm,omitempty"`
}

// WorkspaceTemplateStatus says whether the template can be used.
type WorkspaceTemplateStatus struct {
	Health `json:",inline"`

	// Warm is how many pods are ready to be claimed.
	// +optional
	Warm int32 `json:"warm,omitempty"`
}

// WorkspaceTemplateList is a list of WorkspaceTemplates.
//
// +kubebuilder:object:root=true
type WorkspaceTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []WorkspaceTemplate `json:"items"`
}
