package up

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/client/userclient"
	"slipway.dev/slipway/pkg/internal/install"
	"slipway.dev/slipway/pkg/internal/kube"
)

// Binding is a ClusterRoleBinding or a RoleBinding that names a user.
type Binding struct {
	workspace logicalcluster.Path
	kind      string
	// object has the fields that both kinds share.
	object *rbacv1.RoleBinding
	// isGrant is true if grantRoles has made it, and it names nobody else.
	isGrant bool
}

// String quotes the names, which a tenant may have chosen.
func (b Binding) String() string {
	name := b.object.Name
	if b.object.Namespace != "" {
		name = b.object.Namespace + "/" + name
	}
	return fmt.Sprintf("%s: %s %q, to the role %q", b.workspace, b.kind, name, b.object.RoleRef.Name)
}

func grantName(role, user string) string { return role + ":" + user }

// grantRoles binds a new user to their roles.
func grantRoles(ctx context.Context, root *userclient.Workspace, user NewUser) error {
	if len(user.Roles) == 0 {
		return nil
	}
	workspace, err := root.At(user.Workspace)
	if err != nil {
		return err
	}
	if err := workspace.CheckBound(ctx, ""); err != nil {
		return err
	}
	subject := rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user.Name}
	for _, sample := range user.Roles {
		role, err := install.EnsureSampleRole(ctx, workspace.Dynamic, sample)
		if err != nil {
			return err
		}
		if err := install.WaitForSampleRole(ctx, workspace.Dynamic, role); err != nil {
			return err
		}
		err = install.BindClusterRole(ctx, workspace.Dynamic, grantName(role, user.Name), role, subject)
		if err != nil {
			return err
		}
	}
	return nil
}

// findBindings returns the bindings that name a user, in every workspace under root.
func findBindings(ctx context.Context, root *userclient.Workspace, user string) (found []Binding, _ error) {
	isUser := func(s rbacv1.Subject) bool { return s.Kind == rbacv1.UserKind && s.Name == user }
	kinds := []kube.Kind[rbacv1.RoleBinding]{kube.Kind[rbacv1.RoleBinding](kube.ClusterRoleBindings), kube.RoleBindings}
	for _, kind := range kinds {
		results, err := userclient.ListRecursive(ctx, root, kind, "")
		for _, result := range results {
			err = errors.Join(err, result.Err)
			for _, object := range result.Objects {
				if slices.ContainsFunc(object.Subjects, isUser) {
					isGrant := object.Namespace == "" && len(object.Subjects) == 1 &&
						object.Name == grantName(object.RoleRef.Name, user)
					found = append(found, Binding{result.Path, kind.Name, object, isGrant})
				}
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// delete deletes a ClusterRoleBinding.
func (b Binding) delete(ctx context.Context, root *userclient.Workspace) error {
	client, err := kube.WorkspaceClient(root.Config, logicalcluster.From(b.object).Path())
	if err != nil {
		return err
	}
	if err := kube.ClusterRoleBindings.On(client).DeleteUnchanged(ctx, b.object); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
