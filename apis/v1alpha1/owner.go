package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

const (
	// CreatedByAnnotation names the kcp user who created an object. Slipway's admission webhook sets it, whatever a
	// client writes there. It is absent if Slipway created the object, or the webhook could not be reached.
	//
	// In a cluster, it is also the key of the user's extra that names the creator of a Credential.
	CreatedByAnnotation = "slipway.dev/created-by"
	// OwnerAnnotation names an object's owner, if that is not its creator. An admin sets it to hand an object over, and
	// Slipway sets it on what it creates for a cluster.
	OwnerAnnotation = "slipway.dev/owner"
	// SameOwnerAnnotation is "true" on an object that may use the Cluster or the Snapshot that its spec names only if
	// both have the same owner. The webhook sets it on a developer's object.
	SameOwnerAnnotation = "slipway.dev/same-owner"

	// VerbOwn is the verb on clusters, in kcp's RBAC, that makes a developer. Its holder has RoleAdmin in the clusters
	// that they own and, unless they have RoleAdmin in all, can change only the objects that they own.
	VerbOwn = "own"
)

// ReasonNotOwner means that the Cluster or the Snapshot in the spec of a developer's object has another owner.
const ReasonNotOwner = "NotOwner"

// OwnerOf returns the kcp user who owns an object, or "" if nobody does.
func OwnerOf(obj metav1.Object) string {
	if owner, ok := obj.GetAnnotations()[OwnerAnnotation]; ok {
		return owner
	}
	return obj.GetAnnotations()[CreatedByAnnotation]
}

// MayUse reports whether SameOwnerAnnotation lets obj use source.
func MayUse(obj, source metav1.Object) bool {
	return obj.GetAnnotations()[SameOwnerAnnotation] != "true" || OwnerOf(obj) == OwnerOf(source)
}

// ReviewerToken returns the Secret, in a workspace with developers, that holds the token with which Slipway asks kcp
// about users. Slipway replaces it if it is deleted.
func ReviewerToken() SecretReference {
	return SecretReference{Namespace: metav1.NamespaceDefault, Name: "slipway-reviewer-token"}
}
