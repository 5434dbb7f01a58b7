// Package v1alpha1 defines Slipway's kinds. Host, Placement and Policy exist only in the provider workspace. The
// other kinds are exported to bound workspaces.
//
// "make generate" writes the schemas in config/crds from these types, and the field tables in docs/reference from
// those schemas. Users read the field comments in both places.
//
// +groupName=slipway.dev
// +kubebuilder:object:generate=true
package v1alpha1
