// Package install publishes Slipway's API in a kcp workspace, and removes it again. Every step is idempotent.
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
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/config"
	"slipway.dev/slipway/pkg/internal/kube"
)

// WorkspaceType is the name of the WorkspaceType whose workspaces get an APIBinding to Slipway when they are created.
const WorkspaceType = "slipway"

// The names of the objects in config/kcp.
const (
	bindRole     = "slipway-bind"
	providerRole = "slipway-provider"
	publicRole   = "slipway-public"
	// creatorWebhook names both webhook configurations, which the provider writes.
	creatorWebhook = "slipway-creator"
	// mountName names both the workspace type of mounts and the role that allows using it.
	mountName = "slipway-mount"
)

// Config describes an installation.
type Config struct {
	// KCP is a config for any workspace of the kcp. Its user must be an admin of Workspace.
	KCP *rest.Config
	// Workspace is where the APIExport is created. The workspace is created too, if it is missing.
	Workspace logicalcluster.Path
	// AllowBind lists groups that may bind the export, in addition to the groups of earlier runs.
	AllowBind []string
	// Warnings gets a line for each problem with registering the installation in the default workspace.
	Warnings io.Writer
}

// installer has a method for each step of Run.
type installer struct {
	Config
	// client is a client for Workspace.
	client dynamic.Interface
}

// Run installs or upgrades Slipway, and returns the provider's kubeconfig.
func Run(ctx context.Context, c Config) ([]byte, error) {
	client, err := EnsureWorkspace(ctx, c.KCP, c.Workspace, universalType)
	if err != nil {
		return nil, err
	}
	i := installer{c, client}
	err = runSteps(ctx,
		i.applyCRDs,
		i.publishExport,
		i.publishWorkspaceTypes,
		i.allowBind,
		i.openPublicNamespace,
		i.register,
		i.waitForCRDs,
	)
	if err != nil {
		return nil, err
	}
	return i.providerKubeconfig(ctx)
}

type step func(context.Context) error

// runSteps runs steps in order, and stops at the first error.
func runSteps(ctx context.Context, steps ...step) error {
	for _, run := range steps {
		if err := run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// publishWorkspaceTypes applies the type of bound workspaces, and the type of mounts, which every user may use.
func (i installer) publishWorkspaceTypes(ctx context.Context) error {
	boundType := config.Manifest[tenancyv1alpha1.WorkspaceType]("kcp/workspacetype.yaml")
	boundType.Spec.DefaultAPIBindings[0].Path = i.Workspace.String()
	types := kube.WorkspaceTypes.On(i.client)
	return errors.Join(
		apply(ctx, types, boundType),
		apply(ctx, types, config.Manifest[tenancyv1alpha1.WorkspaceType]("kcp/mount-type.yaml")),
		i.grantClusterRole(ctx, "kcp/mount-role.yaml", group("system:authenticated")),
	)
}

func (i installer) allowBind(ctx context.Context) error {
	err := apply(ctx, kube.ClusterRoles.On(i.client), config.Manifest[rbacv1.ClusterRole]("kcp/bind-role.yaml"))
	if err != nil {
		return err
	}
	for _, allowed := range i.AllowBind {
		// The name holds a hash, because a group's name may have characters that an object's name may not.
		name := fmt.Sprintf("%s-%.4x", bindRole, sha256.Sum256([]byte(allowed)))
		if err := BindClusterRole(ctx, i.client, name, bindRole, group(allowed)); err != nil {
			return err
		}
	}
	return nil
}

// apply creates an object or, if it exists, patches its fields.
func apply[T any](ctx context.Context, client kube.Client[T], obj *T) error {
	name := kube.MetaOf(obj).GetName()
	_, err := client.Create(ctx, obj)
	if apierrors.IsAlreadyExists(err) {
		_, err = client.Patch(ctx, name, obj)
	}
	if err != nil {
		return fmt.Errorf("apply %s %s: %w", client.Kind(), name, err)
	}
	return nil
}
