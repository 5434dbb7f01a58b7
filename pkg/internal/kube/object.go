package kube

import (
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ManagedBy is the label of the objects that Slipway manages inside a cluster. Its value is FieldManager.
const ManagedBy = "app.kubernetes.io/managed-by"

// Object is the desired state of an object of any kind.
type Object struct {
	Resource              schema.GroupVersionResource
	Kind, Namespace, Name string
	Labels                map[string]string
	// Content marshals to the object's fields, other than its kind and metadata.
	Content any
}

func (o Object) String() string { return o.Kind + " " + o.Name }

// Object returns an Object of this kind.
func (k Kind[T]) Object(namespace, name string, content *T) Object {
	return Object{Resource: k.Resource, Kind: k.Name, Namespace: namespace, Name: name, Content: content}
}

// ClusterRoleFor returns a ClusterRole with the given rules, and a binding of that role to user. Both objects are named
// after the user.
func ClusterRoleFor(user string, rules ...rbacv1.PolicyRule) []Object {
	return NamedClusterRoleFor(user, user, rules...)
}

// NamedClusterRoleFor is like ClusterRoleFor, but gives both objects the given name.
func NamedClusterRoleFor(name, user string, rules ...rbacv1.PolicyRule) []Object {
	return []Object{
		ClusterRoles.Object("", name, &rbacv1.ClusterRole{Rules: rules}),
		ClusterRoleBindings.Object("", name, &rbacv1.ClusterRoleBinding{
			RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: ClusterRoles.Name, Name: name},
			Subjects: []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user}},
		}),
	}
}
