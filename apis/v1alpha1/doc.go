// Package v1alpha1 holds the kinds that Slipway exports to kcp workspaces, and Host, Placement and Policy,
// which only the provider's workspace has.
//
// The schemas in config/crds are generated from these types by "make generate".
//
// +groupName=slipway.dev
// +kubebuilder:object:generate=true
package v1alpha1
