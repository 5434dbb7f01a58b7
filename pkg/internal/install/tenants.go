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
	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/kube"
)

var shards = kube.Kind[corev1alpha1.Shard]{Resource: corev1alpha1.SchemeGroupVersion.WithResource("shards"), Name: "Shard"}

// held is an object of a tenant's.
type held struct {
	metav1.Object
	// workspace is its path, or else its logical cluster, which kcp takes in place of one.
	workspace string
}

// tenancy is what all workspaces have of an export.
type tenancy struct{ bindings, clusters, snapshots []held }

// survey fails unless every shard has answered.
func survey(ctx context.Context, kcp *rest.Config, home dynamic.Interface, export *apisv1alpha1.APIExport) (all tenancy, err error) {
	endpoints, err := endpointsOf(ctx, kcp, home, export)
	if err != nil {
		return all, fmt.Errorf("cannot tell whether any Cluster exists: %w", err)
	}
	for _, endpoint := range endpoints {
		config := rest.CopyConfig(kcp)
		config.Host = endpoint
		client, err := kube.WorkspaceClient(config, logicalcluster.Wildcard)
		if err == nil {
			err = all.add(ctx, client)
		}
		if err != nil {
			return all, fmt.Errorf("cannot tell whether any Cluster exists, at %s: %w", endpoint, err)
		}
	}
	return all, nil
}

// endpointsOf asks each shard when the slice names none. A newer kcp leaves out those with no binding, but a
// slice is also empty when it is broken or new.
func endpointsOf(ctx context.Context, kcp *rest.Config, home dynamic.Interface, export *apisv1alpha1.APIExport) (endpoints []string, err error) {
	slice, err := kube.EndpointSlices.On(home).Get(ctx, export.Name)
	if err == nil && slice.Spec.Partition == "" {
		for _, endpoint := range slice.Status.APIExportEndpoints {
			endpoints = append(endpoints, endpoint.URL)
		}
	} else if err != nil && !kube.IsObjectNotFound(err, export.Name) {
		return nil, fmt.Errorf("read the endpoint slice: %w", err)
	}
	if len(endpoints) > 0 {
		return endpoints, nil
	}
	root, err := kube.WorkspaceClient(kcp, core.RootCluster.Path())
	if err != nil {
		return nil, err
	}
	all, err := shards.On(root).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list kcp's shards, which takes its admin: %w", err)
	} else if len(all) == 0 {
		return nil, errors.New("kcp lists no shard")
	}
	for _, shard := range all {
		endpoint, err := url.JoinPath(shard.Spec.VirtualWorkspaceURL, "services", "apiexport", logicalcluster.From(export).String(), export.Name)
		if err != nil {
			return nil, fmt.Errorf("shard %s: %w", shard.Name, err)
		}
		endpoints = append(endpoints, endpoint)
	}
	return endpoints, nil
}

func (t *tenancy) add(ctx context.Context, endpoint dynamic.Interface) error {
	bindings, err := kube.APIBindings.On(endpoint).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the bindings: %w", err)
	}
	clusters, err := listBound(ctx, endpoint, kube.Clusters, bindings)
	if err != nil {
		return err
	}
	snapshots, err := listBound(ctx, endpoint, kube.Snapshots, bindings)
	if err != nil {
		return err
	}
	// Paths are only for people to read, and a workspace can refuse the claim that shows its own.
	paths := map[logicalcluster.Name]string{}
	workspaces, _ := kube.LogicalClusters.On(endpoint).List(ctx, metav1.ListOptions{})
	for _, w := range workspaces {
		paths[logicalcluster.From(w)] = w.Annotations[core.LogicalClusterPathAnnotationKey]
	}
	t.bindings, t.clusters, t.snapshots = place(t.bindings, bindings, paths), place(t.clusters, clusters, paths), place(t.snapshots, snapshots, paths)
	return nil
}

// listBound takes a 404 for none only where no binding has the kind, as kcp then does not serve it.
func listBound[T any](ctx context.Context, endpoint dynamic.Interface, kind kube.Kind[T], bindings []*apisv1alpha1.APIBinding) ([]*T, error) {
	objects, err := kind.On(endpoint).List(ctx, metav1.ListOptions{})
	bound := slices.ContainsFunc(bindings, func(b *apisv1alpha1.APIBinding) bool {
		return slices.ContainsFunc(b.Status.BoundResources, func(r apisv1alpha1.BoundAPIResource) bool {
			return r.Group == kind.Resource.Group && r.Resource == kind.Resource.Resource
		})
	})
	if err != nil && (bound || !apierrors.IsNotFound(err)) {
		return nil, fmt.Errorf("list the %ss: %w", kind.Name, err)
	}
	return objects, nil
}

func place[T metav1.Object](all []held, objects []T, paths map[logicalcluster.Name]string) []held {
	for _, obj := range objects {
		cluster := logicalcluster.From(obj)
		all = append(all, held{obj, cmp.Or(paths[cluster], cluster.String())})
	}
	return all
}

// refusal says what stands in the way, if anything does.
func (t *tenancy) refusal(unbind bool) error {
	if len(t.clusters) > 0 {
		return fmt.Errorf("clusters still exist: delete %s", join(t.clusters, held.String))
	}
	if unbind || len(t.bindings) == 0 {
		return nil
	}
	lost := "the secrets in their Vaults"
	if len(t.snapshots) > 0 {
		lost += ", and the Snapshots " + join(t.snapshots, held.String)
	}
	return fmt.Errorf("workspaces are still bound (%s): have them unbind, or give --unbind, which deletes %s",
		join(t.bindings, func(h held) string { return h.workspace }), lost)
}

func (h held) String() string { return h.GetName() + " in " + h.workspace }

func join(all []held, name func(held) string) string {
	names := make([]string, len(all))
	for i, h := range all {
		names[i] = name(h)
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}
