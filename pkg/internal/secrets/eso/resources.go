package eso

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The resources that the keeper looks into, besides ClusterStores.
var (
	Stores          = schema.GroupVersionResource{Group: group, Version: "v1", Resource: "secretstores"}
	ExternalSecrets = schema.GroupVersionResource{Group: group, Version: "v1", Resource: "externalsecrets"}
	PushSecrets     = schema.GroupVersionResource{Group: group, Version: "v1alpha1", Resource: "pushsecrets"}
)

// ExternalSecretKind is the kind of ExternalSecrets.
const ExternalSecretKind = "ExternalSecret"

// IsGroup reports whether an API group is one of ESO's.
func IsGroup(name string) bool { return inDomain(name, group) }

// IsFinalizer reports whether ESO sets a finalizer. It goes by the domain, which ESO spells in two ways, because
// releases differ in the finalizers that they have.
func IsFinalizer(name string) bool {
	domain, _, _ := strings.Cut(name, "/")
	return inDomain(domain, group) || inDomain(domain, "externalsecrets.io")
}

func inDomain(name, domain string) bool { return strings.HasSuffix("."+name, "."+domain) }
