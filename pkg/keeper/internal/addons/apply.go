package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/state"
)

var (
	errUnknownKind = errors.New("the cluster has no such kind")
	errHost        = errors.New("the host cannot read or write the list of add-ons: ask its operator to read the keeper's log")
	// Deleting one of these would take the tenant's objects along.
	neverRemoved = []string{"Namespace", "CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume"}
)

// round is one look at the baseline.
type round struct {
	*addons
	served map[string][]metav1.APIResource
}

// applyBaseline goes on after a failure, and returns the first. theirs names an object that it has left alone.
func (a *addons) applyBaseline(ctx context.Context, cluster *state.Cluster) (theirs string, err error) {
	wanted, err := a.wanted(ctx, cluster)
	if err != nil {
		return "", err
	}
	var refs []baseline.Ref
	for _, o := range wanted {
		refs = append(refs, baseline.RefOf(o))
	}
	given, err := state.ReadOrZero[[]baseline.Ref](a.Dir.BaselineFile())
	if err != nil {
		slog.Error("read the list of add-ons", "error", err)
		return "", errHost
	}
	r, kept := round{a, map[string][]metav1.APIResource{}}, slices.Clone(refs)
	var first error
	for _, old := range given {
		// In another version, it is still the same object.
		if !slices.ContainsFunc(refs, func(ref baseline.Ref) bool { ref.APIVersion = old.APIVersion; return ref == old }) {
			if err := r.remove(ctx, old); err != nil {
				kept, first = append(kept, old), cmp.Or(first, fmt.Errorf("cannot remove the %s: %w", old, err))
			}
		}
	}
	if !slices.Equal(kept, given) { // before any of them exists
		if err := state.Write(a.Dir.BaselineFile(), &kept); err != nil {
			slog.Error("save the list of add-ons", "error", err)
			return "", errHost
		}
	}
	for i, o := range wanted {
		if ours, err := r.apply(ctx, o); err != nil {
			first = cmp.Or(first, fmt.Errorf("cannot apply the %s: %w", refs[i], err))
		} else if !ours {
			theirs = cmp.Or(theirs, refs[i].String())
		}
	}
	return theirs, first
}

func (a *addons) wanted(ctx context.Context, cluster *state.Cluster) ([]*unstructured.Unstructured, error) {
	manifests, err := state.Read[baseline.Manifests](cluster.Nodes.Manifests)
	if err != nil {
		slog.Error("read the add-ons' manifests", "error", err)
		return nil, errHost
	}
	all, err := manifests.Objects(cluster.Network, cluster.Nodes.Addons)
	isAPI := func(o *unstructured.Unstructured) bool { return o.GetKind() == "APIService" }
	if err != nil || !slices.ContainsFunc(all, isAPI) {
		return all, err
	}
	// One that nothing serves breaks discovery, and no namespace could be deleted.
	some, err := a.cluster.Names.Resource(nodes).List(ctx, metav1.ListOptions{Limit: 1})
	if err == nil && len(some.Items) == 0 {
		all = slices.DeleteFunc(all, isAPI)
	}
	return all, err
}

func (r round) client(ref baseline.Ref) (dynamic.ResourceInterface, error) {
	version, err := schema.ParseGroupVersion(ref.APIVersion)
	if err != nil {
		return nil, err
	}
	if r.served[ref.APIVersion] == nil {
		list, err := r.kinds.ServerResourcesForGroupVersion(ref.APIVersion)
		if apierrors.IsNotFound(err) {
			return nil, errUnknownKind
		} else if err != nil {
			return nil, err
		}
		r.served[ref.APIVersion] = list.APIResources
	}
	for _, resource := range r.served[ref.APIVersion] {
		if resource.Kind != ref.Kind || strings.Contains(resource.Name, "/") {
			continue
		}
		client := r.cluster.Objects.Resource(version.WithResource(resource.Name))
		if resource.Namespaced {
			return client.Namespace(cmp.Or(ref.Namespace, metav1.NamespaceDefault)), nil
		}
		return client, nil
	}
	return nil, errUnknownKind
}

func (r round) apply(ctx context.Context, wanted *unstructured.Unstructured) (ours bool, err error) {
	client, err := r.client(baseline.RefOf(wanted))
	if err != nil {
		return false, err
	}
	mark := baseline.Mark(wanted)
	switch have, err := client.Get(ctx, wanted.GetName(), metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return false, err
	case !baseline.Intact(have):
		// A release of k3s applies the same roles by itself.
		return have.GetAnnotations()["objectset.rio.cattle.io/owner-namespace"] == metav1.NamespaceSystem, nil
	case strings.HasPrefix(have.GetAnnotations()[baseline.Annotation], mark) && have.GetAnnotations()[baseline.Annotation] != mark:
		return true, nil // this content has been applied, and its seal follows the mark
	}
	wanted.SetLabels(labels.Merge(wanted.GetLabels(), labels.Set{kube.ManagedBy: kube.FieldManager}))
	wanted.SetAnnotations(labels.Merge(wanted.GetAnnotations(), labels.Set{baseline.Annotation: mark}))
	applied, err := client.Apply(ctx, wanted.GetName(), wanted, metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true})
	if err != nil {
		return false, err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, baseline.Annotation, mark+baseline.Seal(applied))
	_, err = client.Patch(ctx, wanted.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	return true, err
}

func (r round) remove(ctx context.Context, ref baseline.Ref) error {
	client, err := r.client(ref)
	if errors.Is(err, errUnknownKind) || slices.Contains(neverRemoved, ref.Kind) {
		return nil
	} else if err != nil {
		return err
	}
	have, err := client.Get(ctx, ref.Name, metav1.GetOptions{})
	if err == nil && baseline.Intact(have) {
		err = client.Delete(ctx, ref.Name, metav1.DeleteOptions{
			Preconditions: metav1.NewUIDPreconditions(string(have.GetUID())), PropagationPolicy: new(metav1.DeletePropagationBackground),
		})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
