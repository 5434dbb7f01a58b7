package install

import (
	"context"
	"errors"
	"fmt"
	"io"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// RemoveConfig describes the removal of an installation.
type RemoveConfig struct {
	// KCP and Workspace are as in Config. For Unbind, the user has to be an admin of the bound workspaces too.
	KCP       *rest.Config
	Workspace logicalcluster.Path
	// Unbind deletes the bindings that remain, and with them their workspaces' Snapshots and secrets.
	Unbind bool
	// Progress gets a line for each object that is deleted.
	Progress io.Writer
}

type remover struct {
	RemoveConfig
	// client is a client for the workspace from which objects are deleted.
	client     dynamic.Interface
	export     *apisv1alpha1.APIExport
	deletedAny bool
}

// Remove undoes Run, except that the workspace stays, and reports whether there was anything to remove. It changes
// nothing while a Cluster exists, or while it cannot tell whether one does.
func Remove(ctx context.Context, config RemoveConfig) (found bool, err error) {
	r := &remover{RemoveConfig: config}
	if r.client, err = kube.WorkspaceClient(r.KCP, r.Workspace); err != nil {
		return false, err
	}
	r.export, err = kube.APIExports.On(r.client).Get(ctx, v1alpha1.ExportName)
	removeExport := r.removeExport
	if kube.IsObjectNotFound(err, v1alpha1.ExportName) {
		removeExport, err = r.checkExportWasRemoved, nil
	}
	if err != nil {
		return false, fmt.Errorf("read the export in %s, which has to exist, with you as its admin: %w",
			r.Workspace, err)
	}

	err = runSteps(ctx,
		removeExport,
		deleteNamed(r, kube.ExportEndpointSlices, v1alpha1.ExportName),
		deleteMatching(r, kube.APIResourceSchemas, func(s *apisv1alpha1.APIResourceSchema) bool {
			return s.Spec.Group == v1alpha1.GroupName
		}),
	)
	return r.deletedAny, err
}

// checkExportWasRemoved verifies that an earlier Remove deleted the missing export. If somebody else did, the
// provider's role still exists, and so may Clusters.
func (r *remover) checkExportWasRemoved(ctx context.Context) error {
	_, err := kube.ClusterRoles.On(r.client).Get(ctx, providerRole)
	if kube.IsObjectNotFound(err, providerRole) {
		return nil
	}
	if err != nil {
		return err
	}
	return fmt.Errorf("%w, as the export is missing from %s: run slipway install first", errUsageUnknown, r.Workspace)
}

// removeExport deletes the export after everything that grants access. So if it is killed, the next run can still ask
// the export about its tenants.
func (r *remover) removeExport(ctx context.Context) error {
	return runSteps(ctx,
		r.unbindAll,
		// Nobody can bind after these two steps, and checkUnused finds whoever has done so since unbindAll.
		r.deleteClusterRole(bindRole),
		deleteNamed(r, kube.WorkspaceTypes, WorkspaceType),
		r.checkUnused,
		r.deleteClusterRole(mountName),
		deleteNamed(r, kube.WorkspaceTypes, mountName),
		r.deleteClusterRole(providerRole),
		deleteNamed(r, kube.MutatingWebhooks, creatorWebhook),
		deleteNamed(r, kube.ValidatingWebhooks, creatorWebhook),
		deleteNamed(r, kube.Namespaces, providerNamespace),
		deleteMatching(r, crds, isOperatorCRD),
		r.unregister,
		r.closePublicNamespace,
		deleteNamed(r, kube.APIExports, r.export.Name),
	)
}

func (r *remover) checkUnused(ctx context.Context) error {
	usage, err := r.listUsage(ctx)
	if err == nil && len(usage.bindings)+len(usage.clusters) > 0 {
		return errors.New(
			"a workspace has bound meanwhile: run this again, or slipway install with its --allow-bind to go back")
	}
	return err
}

// unbindAll deletes the remaining bindings, if that is allowed, and waits until they have gone.
func (r *remover) unbindAll(ctx context.Context) error {
	usage, err := r.listUsage(ctx)
	if err != nil {
		return err
	}
	if err := usage.checkRemovable(r.Unbind); err != nil {
		return err
	}

	clients := make([]dynamic.Interface, len(usage.bindings))
	for i, binding := range usage.bindings {
		if clients[i], err = kube.WorkspaceClient(r.KCP, logicalcluster.From(binding).Path()); err != nil {
			return err
		}
		if err := r.unbind(ctx, clients[i], binding); err != nil {
			return fmt.Errorf("unbind %s: %w", binding.workspace, err)
		}
	}
	for i, binding := range usage.bindings {
		if err := waitUntilGone(ctx, kube.APIBindings.On(clients[i]), binding.GetName()); err != nil {
			return fmt.Errorf("%s is still being unbound, which needs a provider to run: "+
				"start one, and run this again: %w", binding.workspace, err)
		}
	}
	return nil
}

// unbind deletes a workspace's binding. It first lists the Clusters there again, because deleting the binding would
// also delete a Cluster that was created after listUsage ran.
func (r *remover) unbind(ctx context.Context, workspace dynamic.Interface, binding tenantObject) error {
	if binding.GetDeletionTimestamp() != nil {
		return nil
	}
	bound := binding.Object.(*apisv1alpha1.APIBinding)
	snapshots, err := listBound(ctx, workspace, kube.Snapshots, bound)
	if err != nil {
		return err
	}
	clusters, err := listBound(ctx, workspace, kube.Clusters, bound)
	if err != nil {
		return err
	}
	if len(clusters) > 0 {
		return fmt.Errorf("the Cluster %s was made meanwhile: delete it", clusters[0].Name)
	}

	err = kube.APIBindings.On(workspace).Delete(ctx, bound.Name, bound.UID)
	if err != nil && !kube.IsObjectNotFound(err, bound.Name) {
		return err
	}
	fmt.Fprintf(r.Progress, "deleted APIBinding %s, with its Vault\n", binding)
	for _, snapshot := range snapshots {
		fmt.Fprintf(r.Progress, "deleted Snapshot %s\n", tenantObject{snapshot, binding.workspace})
	}
	return nil
}

// deleteClusterRole returns a step that deletes a ClusterRole's bindings, and then the role.
func (r *remover) deleteClusterRole(name string) step {
	bindsRole := func(b *rbacv1.ClusterRoleBinding) bool { return b.RoleRef.Name == name }
	return func(ctx context.Context) error {
		return runSteps(ctx,
			deleteMatching(r, kube.ClusterRoleBindings, bindsRole), deleteNamed(r, kube.ClusterRoles, name))
	}
}

// deleteNamed returns a step that deletes an object, if it exists, and waits until it has gone.
func deleteNamed[T any](r *remover, kind kube.Kind[T], name string) step {
	return func(ctx context.Context) error {
		err := kind.On(r.client).Delete(ctx, name, "")
		if kube.IsObjectNotFound(err, name) {
			return nil
		}
		// Deleting a namespace that is already terminating may give a conflict.
		if err == nil || apierrors.IsConflict(err) {
			err = waitUntilGone(ctx, kind.On(r.client), name)
		}
		if err != nil {
			return fmt.Errorf("delete %s %s: %w", kind.Name, name, err)
		}
		r.deletedAny = true
		fmt.Fprintf(r.Progress, "deleted %s %s\n", kind.Name, name)
		return nil
	}
}

// deleteMatching returns a step that runs deleteNamed for each object of a kind that matches.
func deleteMatching[T any](r *remover, kind kube.Kind[T], matches func(*T) bool) step {
	return func(ctx context.Context) error {
		objects, err := kind.On(r.client).List(ctx, metav1.ListOptions{})
		if err != nil {
			return fmt.Errorf("list the %ss: %w", kind.Name, err)
		}
		var deletions []step
		for _, obj := range objects {
			if matches(obj) {
				deletions = append(deletions, deleteNamed(r, kind, kube.MetaOf(obj).GetName()))
			}
		}
		return runSteps(ctx, deletions...)
	}
}

func waitUntilGone[T any](ctx context.Context, client kube.Client[T], name string) error {
	_, err := client.WaitFor(ctx, name, func(obj *T) (bool, error) { return obj == nil, nil })
	return err
}
