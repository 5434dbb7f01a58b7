package eso

import (
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	group           = "external-secrets.io"
	generatorsGroup = "generators." + group
)

var v1 = schema.GroupVersion{Group: group, Version: "v1"}

// The resources that the keeper reads.
var (
	// CRDs is the resource of CustomResourceDefinitions.
	CRDs = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")

	ClusterStores   = v1.WithResource("clustersecretstores")
	Stores          = v1.WithResource("secretstores")
	ExternalSecrets = v1.WithResource("externalsecrets")
	PushSecrets     = schema.GroupVersionResource{Group: group, Version: "v1alpha1", Resource: "pushsecrets"}
)

// ExternalSecretKind is the kind of ExternalSecrets.
const ExternalSecretKind = "ExternalSecret"

// IsGroup reports whether an API group is one of ESO's.
func IsGroup(name string) bool { return inDomain(name, group) }

// IsFinalizer reports whether a finalizer is ESO's. Releases differ in their finalizers, so it checks only the domain,
// which ESO spells in two ways.
func IsFinalizer(name string) bool {
	domain, _, _ := strings.Cut(name, "/")
	return inDomain(domain, group) || inDomain(domain, "externalsecrets.io")
}

func inDomain(name, domain string) bool { return strings.HasSuffix("."+name, "."+domain) }
