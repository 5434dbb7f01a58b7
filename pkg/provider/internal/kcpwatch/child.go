package kcpwatch

import (
	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/kube"
)

// Children are the Workspace objects in a tenant's workspace.
var Children = kube.Kind[Child](kube.Workspaces)

// Child is as much of a Workspace as a mount needs. The SDK's type is older than spec.mount.
type Child struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Type *tenancyv1alpha1.WorkspaceTypeReference `json:"type,omitempty"`
		// Mount is dropped by a kcp that has only the annotation.
		Mount *Mount `json:"mount,omitempty"`
		URL   string `json:"URL,omitempty"`
	} `json:"spec"`
	Status struct {
		Phase corev1alpha1.LogicalClusterPhaseType `json:"phase,omitempty"`
	} `json:"status,omitzero"`
}

// Mount names the object whose status.URL a workspace leads to.
type Mount struct {
	Ref MountRef `json:"ref"`
}

// MountRef names a cluster-scoped object in the parent workspace.
type MountRef struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
}
