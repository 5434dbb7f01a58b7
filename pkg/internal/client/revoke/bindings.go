package revoke

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/pkg/internal/kube"
)

const allAuthenticated = "system:authenticated"

// Binding names a ClusterRoleBinding or, with a namespace, a RoleBinding.
type Binding struct{ Namespace, Name string }

func (b Binding) String() string {
	if b.Namespace == "" {
		return "clusterrolebinding/" + b.Name
	}
	return path.Join("rolebinding", b.Namespace, b.Name)
}

// The two kinds of binding have the same fields, so one Go type serves both.
var clusterRoleBindings = kube.Kind[rbacv1.RoleBinding](kube.ClusterRoleBindings)

// findBindings sets Bindings and BoundGroups.
func (s *scanner) findBindings(ctx context.Context) error {
	p := s.Plan
	clusterWide, clusterErr := clusterRoleBindings.On(p.Workspace.Dynamic).List(ctx, metav1.ListOptions{})
	namespaced, namespacedErr := kube.RoleBindings.On(p.Workspace.Dynamic).List(ctx, metav1.ListOptions{})
	if err := errors.Join(clusterErr, namespacedErr); err != nil {
		return fmt.Errorf("read the role bindings, as only the workspace's admin can: %w", cmp.Or(clusterErr, err))
	}
	groups := sets.New[string]()
	for _, binding := range slices.Concat(clusterWide, namespaced) {
		if slices.ContainsFunc(binding.Subjects, p.isUser(binding.Namespace)) {
			p.Bindings = append(p.Bindings, Binding{binding.Namespace, binding.Name})
		}
		for _, subject := range binding.Subjects {
			if subject.Kind == rbacv1.GroupKind && p.mayBeIn(subject.Name) {
				groups.Insert(subject.Name)
			}
		}
	}
	p.BoundGroups = sets.List(groups)
	return nil
}

// mayBeIn reports whether the user may be in a group. A person is in no system: group except allAuthenticated.
func (p *Plan) mayBeIn(group string) bool {
	switch {
	case group == allAuthenticated:
		return true
	case p.Groups != nil:
		return slices.Contains(p.Groups, group)
	}
	return !strings.HasPrefix(group, "system:")
}

// isUser returns a function that recognizes the user among the subjects of a binding in a namespace.
func (p *Plan) isUser(namespace string) func(rbacv1.Subject) bool {
	return func(subject rbacv1.Subject) bool {
		if subject.Kind == rbacv1.ServiceAccountKind {
			return p.User == "system:serviceaccount:"+cmp.Or(subject.Namespace, namespace)+":"+subject.Name
		}
		return subject.Kind == rbacv1.UserKind && subject.Name == p.User
	}
}

// unbind removes the user from a binding, and deletes the binding if that leaves it empty.
func (p *Plan) unbind(ctx context.Context, ref Binding) error {
	client := kube.RoleBindings.In(p.Workspace.Dynamic, ref.Namespace)
	if ref.Namespace == "" {
		client = clusterRoleBindings.On(p.Workspace.Dynamic)
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		binding, err := client.Get(ctx, ref.Name)
		if err != nil {
			return err
		}
		if binding.Subjects = slices.DeleteFunc(binding.Subjects, p.isUser(ref.Namespace)); len(binding.Subjects) == 0 {
			return client.DeleteUnchanged(ctx, binding)
		}
		_, err = client.Update(ctx, binding)
		return err
	})
}
