// Package install publishes Slipway's API into a kcp workspace. Every step can be run again.
package install

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/config"
	"slipway.dev/slipway/pkg/internal/kube"
)

// WorkspaceType is the name of the type whose workspaces come bound.
const WorkspaceType = "slipway"

// Config describes an installation.
type Config struct {
	// KCP leads to any workspace of the kcp, as someone who may administer Workspace.
	KCP *rest.Config
	// Workspace gets the export. It is made if it is missing.
	Workspace logicalcluster.Path
	// AllowBind are groups that may bind the export, besides those of earlier runs.
	AllowBind []string
	// Warnings gets a line if an installation outside the default workspace cannot be listed in that one.
	Warnings io.Writer
}

// Run installs or upgrades, and returns the provider's kubeconfig.
func Run(ctx context.Context, c Config) ([]byte, error) {
	if err := EnsureWorkspace(ctx, c.KCP, c.Workspace, Universal); err != nil {
		return nil, err
	}
	client, err := kube.WorkspaceClient(c.KCP, c.Workspace)
	if err != nil {
		return nil, err
	}
	if err := defineOperatorKinds(ctx, client); err != nil {
		return nil, err
	}
	if err := publishExport(ctx, client, c.Workspace); err != nil {
		return nil, err
	}
	if err := publishWorkspaceType(ctx, client, c.Workspace); err != nil {
		return nil, err
	}
	if err := publishMountType(ctx, client); err != nil {
		return nil, err
	}
	if err := allowBind(ctx, client, c.AllowBind); err != nil {
		return nil, err
	}
	if err := openPublicNamespace(ctx, client); err != nil {
		return nil, err
	}
	if err := register(ctx, client, c); err != nil {
		return nil, err
	}
	if err := awaitOperatorKinds(ctx, client); err != nil {
		return nil, err
	}
	return providerIdentity(ctx, client, c)
}

func publishWorkspaceType(ctx context.Context, client dynamic.Interface, home logicalcluster.Path) error {
	workspaceType, err := manifest[tenancyv1alpha1.WorkspaceType]("kcp/workspacetype.yaml")
	if err != nil {
		return err
	}
	workspaceType.Spec.DefaultAPIBindings[0].Path = home.String()
	return Apply(ctx, kube.WorkspaceTypes.On(client), workspaceType)
}

func publishMountType(ctx context.Context, client dynamic.Interface) error {
	mountType, err := manifest[tenancyv1alpha1.WorkspaceType]("kcp/mount-type.yaml")
	if err != nil {
		return err
	}
	role, err := applyRole(ctx, client, "kcp/mount-role.yaml")
	if err != nil {
		return err
	}
	return errors.Join(Apply(ctx, kube.WorkspaceTypes.On(client), mountType), Grant(ctx, client, role, role, group("system:authenticated")))
}

func group(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: name}
}

func allowBind(ctx context.Context, client dynamic.Interface, groups []string) error {
	role, err := applyRole(ctx, client, "kcp/bind-role.yaml")
	if err != nil {
		return err
	}
	for _, allowed := range groups {
		// A hash, because a group's name may hold what an object's cannot.
		name := fmt.Sprintf("%s-%.4x", role, sha256.Sum256([]byte(allowed)))
		if err := Grant(ctx, client, name, role, group(allowed)); err != nil {
			return err
		}
	}
	return nil
}

func applyRole(ctx context.Context, client dynamic.Interface, file string) (name string, err error) {
	role, err := manifest[rbacv1.ClusterRole](file)
	if err != nil {
		return "", err
	}
	return role.Name, Apply(ctx, kube.ClusterRoles.On(client), role)
}

// Grant binds a ClusterRole to subjects.
func Grant(ctx context.Context, client dynamic.Interface, name, role string, subjects ...rbacv1.Subject) error {
	return Apply(ctx, kube.ClusterRoleBindings.On(client), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kube.ClusterRoles.Name, Name: role},
		Subjects:   subjects,
	})
}

// Apply creates an object, or sets its fields on the one that exists.
func Apply[T any, P interface {
	*T
	metav1.Object
}](ctx context.Context, client kube.Client[T], obj P) error {
	_, err := client.Create(ctx, obj)
	if apierrors.IsAlreadyExists(err) {
		_, err = client.Patch(ctx, obj.GetName(), obj)
	}
	if err != nil {
		return fmt.Errorf("apply %s %s: %w", client.Kind(), obj.GetName(), err)
	}
	return nil
}

func manifest[T any](file string) (*T, error) {
	raw, err := config.FS.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var obj T
	if err := yaml.UnmarshalStrict(raw, &obj); err != nil {
		return nil, fmt.Errorf("decode %s: %w", file, err)
	}
	return &obj, nil
}
