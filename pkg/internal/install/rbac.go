package install

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/config"
	"slipway.dev/slipway/pkg/internal/kube"
)

func group(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: name}
}

// BindClusterRole applies a ClusterRoleBinding of a role to subjects.
func BindClusterRole(ctx context.Context, client dynamic.Interface, name, role string, to ...rbacv1.Subject) error {
	return apply(ctx, kube.ClusterRoleBindings.On(client), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kube.ClusterRoles.Name, Name: role},
		Subjects:   to,
	})
}

// grantClusterRole applies the ClusterRole of a manifest, and a binding of the same name to subjects.
func (i installer) grantClusterRole(ctx context.Context, file string, subjects ...rbacv1.Subject) error {
	role := config.Manifest[rbacv1.ClusterRole](file)
	if err := apply(ctx, kube.ClusterRoles.On(i.client), role); err != nil {
		return err
	}
	return BindClusterRole(ctx, i.client, role.Name, role.Name, subjects...)
}

// grantRole applies the Role of a manifest in a namespace, and a binding of the same name to subjects.
func (i installer) grantRole(ctx context.Context, namespace, file string, subjects ...rbacv1.Subject) error {
	role := config.Manifest[rbacv1.Role](file)
	if err := apply(ctx, kube.Roles.In(i.client, namespace), role); err != nil {
		return err
	}
	return apply(ctx, kube.RoleBindings.In(i.client, namespace), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kube.Roles.Name, Name: role.Name},
		Subjects:   subjects,
	})
}

func (i installer) applyNamespace(ctx context.Context, name string) error {
	return apply(ctx, kube.Namespaces.On(i.client), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
}
