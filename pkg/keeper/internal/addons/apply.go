package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
)

var (
	errUnknownKind = errors.New("the cluster has no such kind")
	// errHost is shown to the tenant in place of an error that names the host's paths.
	errHost = errors.New("the host cannot read or write the list of add-ons: ask its operator to read the keeper's log")

	// neverPruned are the kinds whose deletion would take the tenant's objects or data with it.
	neverPruned = []string{"Namespace", "CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume"}
)

// applier applies the baseline, and prunes what it no longer has. The inventory of applied objects is a file in dir.
type applier struct {
	dir      state.ClusterDir
	clients  managed.Clients
	discover func(apiVersion string) (*metav1.APIResourceList, error)
	// discovered caches the results of discover during one call of applyBaseline.
	discovered map[string][]metav1.APIResource
}

// applyBaseline applies and prunes the baseline's objects. It continues after an object has failed, and returns the
// first error. It also returns the objects that it has left alone because the tenant has edited them.
func (a *applier) applyBaseline(ctx context.Context, cluster *state.Cluster) (edited []baseline.Ref, firstErr error) {
	a.discovered = map[string][]metav1.APIResource{}
	desired, err := a.desiredObjects(ctx, cluster)
	if err != nil {
		return nil, err
	}
	previous, err := state.ReadOrZero[[]baseline.Ref](a.dir.BaselineFile())
	if err != nil {
		slog.Error("read the list of add-ons", "error", err)
		return nil, errHost
	}

	var inventory []baseline.Ref
	for _, o := range desired {
		inventory = append(inventory, baseline.RefOf(o))
	}
	for _, ref := range obsolete(previous, inventory) {
		if err := a.prune(ctx, ref); err != nil {
			inventory = append(inventory, ref)
			firstErr = cmp.Or(firstErr, fmt.Errorf("cannot remove the %s: %w", ref, err))
		}
	}
	// The inventory is saved before anything is applied, so that a crash leaves no object that it does not list.
	if !slices.Equal(inventory, previous) {
		if err := state.Write(a.dir.BaselineFile(), &inventory); err != nil {
			slog.Error("save the list of add-ons", "error", err)
			return nil, errHost
		}
	}

	for _, o := range desired {
		ref := baseline.RefOf(o)
		switch isEdited, err := a.apply(ctx, o); {
		case err != nil:
			firstErr = cmp.Or(firstErr, fmt.Errorf("cannot apply the %s: %w", ref, err))
		case isEdited:
			edited = append(edited, ref)
		}
	}
	return edited, firstErr
}

// obsolete returns the previous objects that are not desired. An object is the same in any API version.
func obsolete(previous, desired []baseline.Ref) []baseline.Ref {
	return slices.DeleteFunc(slices.Clone(previous), func(old baseline.Ref) bool {
		return slices.ContainsFunc(desired, func(ref baseline.Ref) bool {
			ref.APIVersion = old.APIVersion
			return ref == old
		})
	})
}

func (a *applier) desiredObjects(ctx context.Context, cluster *state.Cluster) ([]*unstructured.Unstructured, error) {
	manifests, err := state.Read[baseline.Manifests](cluster.Nodes.Manifests)
	if err != nil {
		slog.Error("read the add-ons' manifests", "error", err)
		return nil, errHost
	}
	objects, err := manifests.Objects(cluster.Network, cluster.Nodes.Addons)
	isAPIService := func(o *unstructured.Unstructured) bool { return o.GetKind() == "APIService" }
	if err != nil || !slices.ContainsFunc(objects, isAPIService) {
		return objects, err
	}

	// With no node, nothing serves an APIService. That would break discovery, and no namespace could be deleted.
	list, err := a.clients.Metadata.Resource(nodes).List(ctx, metav1.ListOptions{Limit: 1})
	if err == nil && len(list.Items) == 0 {
		objects = slices.DeleteFunc(objects, isAPIService)
	}
	return objects, err
}

// apply applies an object, unless it is up to date or the tenant has edited it.
func (a *applier) apply(ctx context.Context, o *unstructured.Unstructured) (edited bool, err error) {
	client, err := a.clientFor(baseline.RefOf(o))
	if err != nil {
		return false, err
	}
	live, err := client.Get(ctx, o.GetName(), metav1.GetOptions{})
	if managed.IgnoreNotFound(err) != nil {
		return false, err
	}
	prefix := baseline.AnnotationPrefix(o)
	if err == nil {
		annotations := live.GetAnnotations()
		if !baseline.IsUnedited(live) {
			// A k3s release applies the same roles by itself. That is not an edit by the tenant.
			return annotations["objectset.rio.cattle.io/owner-namespace"] != metav1.NamespaceSystem, nil
		}
		suffix, sameManifest := strings.CutPrefix(annotations[baseline.Annotation], prefix)
		if sameManifest && suffix != "" {
			return false, nil
		}
	}

	o.SetLabels(labels.Merge(o.GetLabels(), labels.Set{kube.ManagedBy: kube.FieldManager}))
	o.SetAnnotations(labels.Merge(o.GetAnnotations(), labels.Set{baseline.Annotation: prefix}))
	options := metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true}
	if live, err = client.Apply(ctx, o.GetName(), o, options); err != nil {
		return false, err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`,
		baseline.Annotation, prefix+baseline.AnnotationSuffix(live))
	_, err = client.Patch(ctx, o.GetName(), types.MergePatchType, patch,
		metav1.PatchOptions{FieldManager: kube.FieldManager})
	return false, err
}

// prune deletes an object that the baseline no longer has, unless the tenant has edited it.
func (a *applier) prune(ctx context.Context, ref baseline.Ref) error {
	client, err := a.clientFor(ref)
	if errors.Is(err, errUnknownKind) || slices.Contains(neverPruned, ref.Kind) {
		return nil
	}
	if err != nil {
		return err
	}
	live, err := client.Get(ctx, ref.Name, metav1.GetOptions{})
	if err == nil && baseline.IsUnedited(live) {
		err = client.Delete(ctx, ref.Name, metav1.DeleteOptions{
			Preconditions:     metav1.NewUIDPreconditions(string(live.GetUID())),
			PropagationPolicy: new(metav1.DeletePropagationBackground),
		})
	}
	return managed.IgnoreNotFound(err)
}

// clientFor discovers only the object's own API version, so that a broken aggregated API fails no other object.
func (a *applier) clientFor(ref baseline.Ref) (dynamic.ResourceInterface, error) {
	version, err := schema.ParseGroupVersion(ref.APIVersion)
	if err != nil {
		return nil, err
	}
	if a.discovered[ref.APIVersion] == nil {
		list, err := a.discover(ref.APIVersion)
		if err != nil {
			return nil, cmp.Or(managed.IgnoreNotFound(err), errUnknownKind)
		}
		a.discovered[ref.APIVersion] = list.APIResources
	}
	for _, resource := range a.discovered[ref.APIVersion] {
		if resource.Kind != ref.Kind || strings.Contains(resource.Name, "/") { // a name with a slash is a subresource
			continue
		}
		client := a.clients.Dynamic.Resource(version.WithResource(resource.Name))
		if resource.Namespaced {
			return client.Namespace(cmp.Or(ref.Namespace, metav1.NamespaceDefault)), nil
		}
		return client, nil
	}
	return nil, errUnknownKind
}
