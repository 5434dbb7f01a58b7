package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// The names in config/kcp.
const (
	bindRole     = "slipway-bind"
	mountName    = "slipway-mount"
	providerRole = "slipway-provider"
)

// Removal describes the undoing of an installation.
type Removal struct {
	// KCP and Workspace are as in Config. To Unbind, KCP has to be an admin of the bound workspaces too.
	KCP       *rest.Config
	Workspace logicalcluster.Path
	// Unbind deletes the bindings that remain, and so their workspaces' Snapshots and secrets.
	Unbind bool
	// Progress gets a line for each object that is deleted.
	Progress io.Writer
}

type remover struct {
	Removal
	home  dynamic.Interface
	found bool
}

// Remove undoes Run, but for the workspace, and reports whether there was anything to undo. It changes
// nothing while a Cluster exists, or while that cannot be told.
//
// The export goes after all that acts, so that a run that follows a killed one can still ask it about tenants.
func Remove(ctx context.Context, c Removal) (found bool, err error) {
	r := &remover{Removal: c}
	if r.home, err = kube.WorkspaceClient(c.KCP, c.Workspace); err != nil {
		return false, err
	}
	export, err := kube.APIExports.On(r.home).Get(ctx, v1alpha1.ExportName)
	switch {
	case err == nil:
		err = r.retire(ctx, export)
	case kube.IsObjectNotFound(err, v1alpha1.ExportName):
		err = r.checkRetired(ctx)
	default:
		err = fmt.Errorf("read the export in %s, which has to exist, with you as its admin: %w", c.Workspace, err)
	}
	if err != nil {
		return false, err
	}
	err = r.inTurn(ctx,
		deleteNamed(kube.EndpointSlices, v1alpha1.ExportName),
		deleteWhere(kube.APIResourceSchemas, func(s *apisv1alpha1.APIResourceSchema) bool { return s.Spec.Group == v1alpha1.GroupName }),
	)
	return r.found, err
}

// checkRetired tells an export that Remove deleted from one that somebody else did, perhaps over Clusters.
func (r *remover) checkRetired(ctx context.Context) error {
	_, err := kube.ClusterRoles.On(r.home).Get(ctx, providerRole)
	if err == nil {
		return fmt.Errorf("cannot tell whether any Cluster exists, as the export is missing from %s: run slipway install first", r.Workspace)
	} else if kube.IsObjectNotFound(err, providerRole) {
		return nil
	}
	return err
}

func (r *remover) retire(ctx context.Context, export *apisv1alpha1.APIExport) error {
	tenants, err := survey(ctx, r.KCP, r.home, export)
	if err != nil {
		return err
	} else if err := tenants.refusal(r.Unbind); err != nil {
		return err
	} else if err := r.unbindAll(ctx, tenants); err != nil {
		return err
	}
	// Nobody may bind from here on, and a second look finds whoever did meanwhile.
	if err := r.inTurn(ctx, deleteGrants(bindRole), deleteNamed(kube.ClusterRoles, bindRole), deleteNamed(kube.WorkspaceTypes, WorkspaceType)); err != nil {
		return err
	}
	if tenants, err = survey(ctx, r.KCP, r.home, export); err != nil {
		return err
	} else if len(tenants.bindings)+len(tenants.clusters) > 0 {
		return errors.New("a workspace has bound meanwhile: run this again, or slipway install with its --allow-bind to go back")
	}
	return r.inTurn(ctx,
		deleteGrants(mountName), deleteNamed(kube.ClusterRoles, mountName), deleteNamed(kube.WorkspaceTypes, mountName),
		deleteGrants(providerRole), deleteNamed(kube.ClusterRoles, providerRole), deleteNamed(kube.Namespaces, providerNamespace),
		deleteWhere(definitions, func(d *apiextensionsv1.CustomResourceDefinition) bool {
			return d.Spec.Group == v1alpha1.GroupName && slices.Contains(operatorKinds, d.Spec.Names.Plural)
		}),
		unregister(export), closePublicNamespace,
		deleteNamed(kube.APIExports, export.Name),
	)
}

func (r *remover) unbindAll(ctx context.Context, tenants tenancy) error {
	clients := make([]dynamic.Interface, len(tenants.bindings))
	for i, binding := range tenants.bindings {
		var err error
		if clients[i], err = kube.WorkspaceClient(r.KCP, logicalcluster.From(binding).Path()); err == nil {
			err = r.unbind(ctx, clients[i], binding)
		}
		if err != nil {
			return fmt.Errorf("unbind %s: %w", binding.workspace, err)
		}
	}
	for i, binding := range tenants.bindings {
		if err := awaitGone(ctx, kube.APIBindings.On(clients[i]), binding.GetName()); err != nil {
			return fmt.Errorf("%s is still being unbound, which needs a provider to run: start one, and run this again: %w", binding.workspace, err)
		}
	}
	return nil
}

// unbind looks at the workspace once more: its binding would take along a Cluster that was made since the survey.
func (r *remover) unbind(ctx context.Context, workspace dynamic.Interface, binding held) error {
	if binding.GetDeletionTimestamp() != nil {
		return nil
	}
	bound := []*apisv1alpha1.APIBinding{binding.Object.(*apisv1alpha1.APIBinding)}
	snapshots, err := listBound(ctx, workspace, kube.Snapshots, bound)
	if err != nil {
		return err
	}
	if clusters, err := listBound(ctx, workspace, kube.Clusters, bound); err != nil {
		return err
	} else if len(clusters) > 0 {
		return fmt.Errorf("the Cluster %s was made meanwhile: delete it", clusters[0].Name)
	}
	if err := kube.APIBindings.On(workspace).Delete(ctx, binding.GetName(), binding.GetUID()); err != nil && !kube.IsObjectNotFound(err, binding.GetName()) {
		return err
	}
	fmt.Fprintf(r.Progress, "deleted APIBinding %s, with its Vault\n", binding)
	for _, snapshot := range snapshots {
		fmt.Fprintf(r.Progress, "deleted Snapshot %s\n", held{snapshot, binding.workspace})
	}
	return nil
}

// step deletes objects of the provider's workspace, and returns when they have gone.
type step func(context.Context, *remover) error

func (r *remover) inTurn(ctx context.Context, steps ...step) error {
	for _, do := range steps {
		if err := do(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

func deleteNamed[T any](kind kube.Kind[T], name string) step {
	return func(ctx context.Context, r *remover) error {
		err := kind.On(r.home).Delete(ctx, name, "")
		if kube.IsObjectNotFound(err, name) {
			return nil
		}
		// A namespace that is being deleted already may answer with a conflict.
		if err == nil || apierrors.IsConflict(err) {
			err = awaitGone(ctx, kind.On(r.home), name)
		}
		if err != nil {
			return fmt.Errorf("delete %s %s: %w", kind.Name, name, err)
		}
		r.found = true
		fmt.Fprintf(r.Progress, "deleted %s %s\n", kind.Name, name)
		return nil
	}
}

func deleteWhere[T any, P interface {
	*T
	metav1.Object
}](kind kube.Kind[T], ours func(P) bool) step {
	return func(ctx context.Context, r *remover) error {
		objects, err := kind.On(r.home).List(ctx, metav1.ListOptions{})
		if err != nil {
			return fmt.Errorf("list the %ss: %w", kind.Name, err)
		}
		for _, obj := range objects {
			if !ours(obj) {
				continue
			}
			if err := deleteNamed(kind, P(obj).GetName())(ctx, r); err != nil {
				return err
			}
		}
		return nil
	}
}

func deleteGrants(role string) step {
	return deleteWhere(kube.ClusterRoleBindings, func(b *rbacv1.ClusterRoleBinding) bool { return b.RoleRef.Name == role })
}

func awaitGone[T any](ctx context.Context, client kube.Client[T], name string) error {
	_, err := client.Until(ctx, name, func(obj *T) (bool, error) { return obj == nil, nil })
	return err
}
