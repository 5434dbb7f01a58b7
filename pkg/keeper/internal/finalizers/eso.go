package finalizers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/notify"
)

// esoDeployments selects the controller of ESO's chart and of its manifests.
const esoDeployments = "app.kubernetes.io/name=external-secrets"

var (
	deployments = appsv1.SchemeGroupVersion.WithResource("deployments")
	// workspaceStore is what a PushSecret's status calls Slipway's store.
	workspaceStore = eso.Store.Kind + "/" + eso.Store.Name
)

// ESO releases the objects of External Secrets.
type ESO struct {
	Cluster managed.Cluster
	// Log tells the tenant of each pushed secret that is left in its store.
	Log *slog.Logger
}

// ReleaseAll is for when Slipway's ESO has been switched off. It removes ESO's finalizers, unless the tenant's own
// ESO is in the cluster. An ESO that runs elsewhere, or comes later, sets them again.
func (e ESO) ReleaseAll(ctx context.Context) error {
	// Not even the tenant's ESO could delete through Slipway's store.
	pushSecrets, err := holders(ctx, e.Cluster, eso.PushSecrets, eso.IsFinalizer)
	for _, pushSecret := range pushSecrets {
		err = errors.Join(err, e.dropUndeletableFromStatus(ctx, &pushSecret, state.Secrets{}))
	}
	if err != nil {
		return err
	}
	own, err := e.Cluster.Names.Resource(deployments).List(ctx, metav1.ListOptions{LabelSelector: esoDeployments})
	if err != nil || len(own.Items) > 0 {
		return err
	}
	resources, err := e.resources(ctx)
	for _, resource := range resources {
		err = errors.Join(err, e.removeAll(ctx, resource))
	}
	return err
}

// resources lists the resources on which Slipway's ESO may have set a finalizer: its own kinds, and namespaces.
func (e ESO) resources(ctx context.Context) ([]schema.GroupVersionResource, error) {
	crds, err := e.Cluster.Objects.Resource(eso.CRDs).List(ctx, metav1.ListOptions{LabelSelector: notify.Ours})
	if err != nil {
		return nil, err
	}
	resources := []schema.GroupVersionResource{kube.Namespaces.Resource}
	for _, item := range crds.Items {
		crd, err := kube.Kind[apiextensionsv1.CustomResourceDefinition]{}.Decode(&item, nil)
		if err != nil {
			return nil, err
		}
		served := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
			return v.Served
		})
		if eso.IsGroup(crd.Spec.Group) && served >= 0 {
			resources = append(resources, schema.GroupVersionResource{
				Group: crd.Spec.Group, Version: crd.Spec.Versions[served].Name, Resource: crd.Spec.Names.Plural,
			})
		}
	}
	return resources, nil
}

func (e ESO) removeAll(ctx context.Context, resource schema.GroupVersionResource) error {
	all, err := holders(ctx, e.Cluster, resource, eso.IsFinalizer)
	for _, object := range all {
		err = errors.Join(err, remove(ctx, e.Cluster, resource, &object, eso.IsFinalizer))
	}
	return err
}

// UnblockDeletedPushSecrets removes from a deleted PushSecret's status the secrets that ESO can no longer delete, so
// that ESO can delete the rest and finish.
func (e ESO) UnblockDeletedPushSecrets(ctx context.Context, access state.Secrets) error {
	all, err := holders(ctx, e.Cluster, eso.PushSecrets, eso.IsFinalizer)
	for _, pushSecret := range all {
		if pushSecret.DeletionTimestamp != nil {
			err = errors.Join(err, e.dropUndeletableFromStatus(ctx, &pushSecret, access))
		}
	}
	return err
}

func (e ESO) dropUndeletableFromStatus(ctx context.Context, name metav1.Object, access state.Secrets) error {
	client := e.Cluster.Objects.Resource(eso.PushSecrets).Namespace(name.GetNamespace())
	pushSecret, err := client.Get(ctx, name.GetName(), metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	// The record is by store, and then by secret.
	field, _, _ := unstructured.NestedFieldNoCopy(pushSecret.Object, "status", "syncedPushSecrets")
	synced, _ := field.(map[string]any)
	stores, left := len(synced), []string(nil)
	for store, value := range synced {
		gone, err := e.isStoreGone(ctx, store, pushSecret, access)
		if err != nil {
			return err
		}
		pushed, _ := value.(map[string]any)
		for key, entry := range pushed {
			if gone || (store == workspaceStore && !mayDelete(access, entry)) {
				delete(pushed, key)
				left = append(left, store+"/"+key)
			}
		}
		if gone { // ESO would need the store even for an empty record
			delete(synced, store)
		}
	}
	if len(left) == 0 && len(synced) == stores {
		return nil
	}
	_, err = client.UpdateStatus(ctx, pushSecret, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	if ignoreNotFound(err) != nil {
		return fmt.Errorf("release the PushSecret %s/%s: %w", name.GetNamespace(), name.GetName(), err)
	}
	e.Log.Warn("pushed secrets stay in their stores, as the cluster can no longer delete them",
		"namespace", name.GetNamespace(), "pushSecret", name.GetName(), "secrets", left)
	return nil
}

// isStoreGone takes a store as "Kind/name". A store of the tenant's counts only once the PushSecret is being deleted.
func (e ESO) isStoreGone(ctx context.Context, store string, pushSecret metav1.Object, access state.Secrets,
) (bool, error) {
	if store == workspaceStore {
		return !access.Enabled, nil // otherwise Slipway puts it back
	}
	if pushSecret.GetDeletionTimestamp() == nil {
		return false, nil
	}
	kind, name, _ := strings.Cut(store, "/")
	client := e.Cluster.Names.Resource(eso.Stores).Namespace(pushSecret.GetNamespace())
	if kind == eso.Store.Kind {
		client = e.Cluster.Names.Resource(eso.ClusterStores)
	}
	_, err := client.Get(ctx, name, metav1.GetOptions{})
	return apierrors.IsNotFound(err), ignoreNotFound(err)
}

// mayDelete reports whether the cluster's login can delete the secret that an entry of the record names.
func mayDelete(access state.Secrets, entry any) bool {
	fields, _ := entry.(map[string]any)
	path, _, _ := unstructured.NestedString(fields, "match", "remoteRef", "remoteKey")
	if rest, ok := strings.CutPrefix(path, eso.StoreMount+"/"); ok { // as ESO reads a key
		path = strings.TrimPrefix(rest, "data/")
	}
	return access.Write && vault.Covers(access.Paths, path)
}
