// Package v1alpha1 holds the kinds that Slipway exports to kcp workspaces.
//
// The schemas in config/crds are generated from these types by "make generate".
//
// +groupName=slipway.dev
// +kubebuilder:object:generate=true
package v1alpha1
