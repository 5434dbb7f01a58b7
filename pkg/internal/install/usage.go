package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/kcp/sdk/apis/core"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/kube"
)

var errUsageUnknown = errors.New("cannot tell whether any Cluster exists")

// tenantObject is an object in a tenant's workspace.
type tenantObject struct {
	metav1.Object
	// workspace is the workspace's path, or else its logical cluster, which kcp accepts in place of a path.
	workspace string
}

func (o tenantObject) String() string { return o.GetName() + " in " + o.workspace }

// exportUsage holds the objects that depend on the export, in all workspaces.
type exportUsage struct{ bindings, clusters, snapshots []tenantObject }

// listUsage lists the objects that depend on the export. It fails unless every shard has answered.
func (r *remover) listUsage(ctx context.Context) (usage exportUsage, _ error) {
	endpoints, err := r.exportEndpoints(ctx)
	if err != nil {
		return usage, fmt.Errorf("%w: %w", errUsageUnknown, err)
	}
	for _, endpoint := range endpoints {
		config := rest.CopyConfig(r.KCP)
		config.Host = endpoint
		if err := usage.addShard(ctx, config); err != nil {
			return usage, fmt.Errorf("%w, at %s: %w", errUsageUnknown, endpoint, err)
		}
	}
	return usage, nil
}

// exportEndpoints returns the export's URL on each shard. If the endpoint slice lists none, it derives them from kcp's
// Shards: a newer kcp leaves out the shards that have no binding, but a slice is also empty when it is broken or new.
func (r *remover) exportEndpoints(ctx context.Context) (endpoints []string, _ error) {
	slice, err := kube.ExportEndpointSlices.On(r.client).Get(ctx, r.export.Name)
	if err != nil && !kube.IsObjectNotFound(err, r.export.Name) {
		return nil, fmt.Errorf("read the endpoint slice: %w", err)
	}
	if err == nil && slice.Spec.Partition == "" {
		for _, endpoint := range slice.Status.APIExportEndpoints {
			endpoints = append(endpoints, endpoint.URL)
		}
	}
	if len(endpoints) > 0 {
		return endpoints, nil
	}

	root, err := kube.WorkspaceClient(r.KCP, core.RootCluster.Path())
	if err != nil {
		return nil, err
	}
	all, err := kube.Shards.On(root).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list kcp's shards, which needs kcp's admin: %w", err)
	}
	if len(all) == 0 {
		return nil, errors.New("kcp lists no shard")
	}
	for _, shard := range all {
		endpoint, err := url.JoinPath(shard.Spec.VirtualWorkspaceURL,
			"services", "apiexport", logicalcluster.From(r.export).String(), r.export.Name)
		if err != nil {
			return nil, fmt.Errorf("shard %s: %w", shard.Name, err)
		}
		endpoints = append(endpoints, endpoint)
	}
	return endpoints, nil
}

// addShard adds the objects that one endpoint of the export serves.
func (u *exportUsage) addShard(ctx context.Context, endpoint *rest.Config) error {
	client, err := kube.WorkspaceClient(endpoint, logicalcluster.Wildcard)
	if err != nil {
		return err
	}
	bindings, err := kube.APIBindings.On(client).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the bindings: %w", err)
	}
	clusters, err := listBound(ctx, client, kube.Clusters, bindings...)
	if err != nil {
		return err
	}
	snapshots, err := listBound(ctx, client, kube.Snapshots, bindings...)
	if err != nil {
		return err
	}

	// An error is ignored: the paths are only for display, and a workspace can reject the claim that shows its path.
	workspaces, _ := kube.LogicalClusters.On(client).List(ctx, metav1.ListOptions{})
	paths := map[logicalcluster.Name]string{}
	for _, w := range workspaces {
		paths[logicalcluster.From(w)] = w.Annotations[core.LogicalClusterPathAnnotationKey]
	}
	u.bindings = appendWithPaths(u.bindings, bindings, paths)
	u.clusters = appendWithPaths(u.clusters, clusters, paths)
	u.snapshots = appendWithPaths(u.snapshots, snapshots, paths)
	return nil
}

// listBound lists the objects of an exported kind. A 404 counts as an empty list only if no binding has the kind,
// because kcp then does not serve it.
func listBound[T any](
	ctx context.Context, client dynamic.Interface, kind kube.Kind[T], bindings ...*apisv1alpha1.APIBinding,
) ([]*T, error) {
	objects, err := kind.On(client).List(ctx, metav1.ListOptions{})
	isBound := slices.ContainsFunc(bindings, func(b *apisv1alpha1.APIBinding) bool {
		return slices.ContainsFunc(b.Status.BoundResources, func(r apisv1alpha1.BoundAPIResource) bool {
			return r.Group == kind.Resource.Group && r.Resource == kind.Resource.Resource
		})
	})
	if err != nil && (isBound || !apierrors.IsNotFound(err)) {
		return nil, fmt.Errorf("list the %ss: %w", kind.Name, err)
	}
	return objects, nil
}

func appendWithPaths[T metav1.Object](
	all []tenantObject, objects []T, paths map[logicalcluster.Name]string,
) []tenantObject {
	for _, obj := range objects {
		cluster := logicalcluster.From(obj)
		all = append(all, tenantObject{obj, cmp.Or(paths[cluster], cluster.String())})
	}
	return all
}

// checkRemovable returns an error that names the objects that prevent a removal, if there are any.
func (u *exportUsage) checkRemovable(mayUnbind bool) error {
	if len(u.clusters) > 0 {
		return fmt.Errorf("clusters still exist: delete %s", joinSorted(u.clusters, tenantObject.String))
	}
	if mayUnbind || len(u.bindings) == 0 {
		return nil
	}
	lost := "the secrets in their Vaults"
	if len(u.snapshots) > 0 {
		lost += ", and the Snapshots " + joinSorted(u.snapshots, tenantObject.String)
	}
	return fmt.Errorf("workspaces are still bound (%s): have them unbind, or give --unbind, which deletes %s",
		joinSorted(u.bindings, func(o tenantObject) string { return o.workspace }), lost)
}

func joinSorted(objects []tenantObject, name func(tenantObject) string) string {
	var names []string
	for _, obj := range objects {
		names = append(names, name(obj))
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}
