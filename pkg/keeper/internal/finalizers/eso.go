package finalizers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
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
	"slipway.dev/slipway/pkg/keeper/internal/metawatch"
)

// esoDeployments selects the controller of ESO's chart and of its manifests.
const esoDeployments = "app.kubernetes.io/name=external-secrets"

var (
	deployments = appsv1.SchemeGroupVersion.WithResource("deployments")
	// workspaceStore is what a PushSecret's status calls Slipway's store.
	workspaceStore = eso.Store.Kind + "/" + eso.Store.Name
)

// ESO removes the finalizers of the External Secrets Operator, and unblocks the objects that wait for them.
type ESO struct {
	Clients managed.Clients
	// Log is the log that the tenant reads. It names each pushed secret that is left behind in its store.
	Log *slog.Logger
}

// ReleaseAll removes ESO's finalizers after Slipway's ESO has been switched off, unless the tenant's own ESO is in the
// cluster. An ESO that runs elsewhere, or comes later, sets them again.
func (e ESO) ReleaseAll(ctx context.Context) error {
	// Not even the tenant's ESO could delete through Slipway's store.
	pushSecrets, err := listWithFinalizer(ctx, e.Clients, eso.PushSecrets, eso.IsFinalizer)
	for _, pushSecret := range pushSecrets {
		err = errors.Join(err, e.dropUndeletableFromStatus(ctx, &pushSecret, state.Secrets{}))
	}
	if err != nil {
		return err
	}
	tenantsESO, err := e.Clients.Metadata.Resource(deployments).
		List(ctx, metav1.ListOptions{LabelSelector: esoDeployments})
	if err != nil || len(tenantsESO.Items) > 0 {
		return err
	}
	resources, err := e.resources(ctx)
	for _, resource := range resources {
		err = errors.Join(err, e.releaseResource(ctx, resource))
	}
	return err
}

// resources lists the resources on which Slipway's ESO may have set a finalizer: its own kinds, and namespaces.
func (e ESO) resources(ctx context.Context) ([]schema.GroupVersionResource, error) {
	crds, err := e.Clients.Dynamic.Resource(eso.CRDs).
		List(ctx, metav1.ListOptions{LabelSelector: metawatch.ManagedSelector})
	if err != nil {
		return nil, err
	}
	resources := []schema.GroupVersionResource{kube.Namespaces.Resource}
	for _, item := range crds.Items {
		crd, err := kube.Kind[apiextensionsv1.CustomResourceDefinition]{}.Decode(&item, nil)
		if err != nil {
			return nil, err
		}
		for _, version := range crd.Spec.Versions {
			if version.Served && eso.IsGroup(crd.Spec.Group) {
				resources = append(resources, schema.GroupVersionResource{
					Group: crd.Spec.Group, Version: version.Name, Resource: crd.Spec.Names.Plural,
				})
				break
			}
		}
	}
	return resources, nil
}

func (e ESO) releaseResource(ctx context.Context, resource schema.GroupVersionResource) error {
	all, err := listWithFinalizer(ctx, e.Clients, resource, eso.IsFinalizer)
	for _, object := range all {
		err = errors.Join(err, removeFinalizers(ctx, e.Clients, resource, &object, eso.IsFinalizer))
	}
	return err
}

// UnblockDeletedPushSecrets removes from a deleted PushSecret's status the secrets that ESO can no longer delete, so
// that ESO can delete the rest and finish.
func (e ESO) UnblockDeletedPushSecrets(ctx context.Context, access state.Secrets) error {
	all, err := listWithFinalizer(ctx, e.Clients, eso.PushSecrets, eso.IsFinalizer)
	for _, pushSecret := range all {
		if pushSecret.DeletionTimestamp != nil {
			err = errors.Join(err, e.dropUndeletableFromStatus(ctx, &pushSecret, access))
		}
	}
	return err
}

func (e ESO) dropUndeletableFromStatus(ctx context.Context, name metav1.Object, access state.Secrets) error {
	client := e.Clients.Dynamic.Resource(eso.PushSecrets).Namespace(name.GetNamespace())
	pushSecret, err := client.Get(ctx, name.GetName(), metav1.GetOptions{})
	if err != nil {
		return managed.IgnoreNotFound(err)
	}

	// ESO deletes the secrets in this map. Its keys are stores, and the keys of its values are secrets.
	field, _, _ := unstructured.NestedFieldNoCopy(pushSecret.Object, "status", "syncedPushSecrets")
	synced, _ := field.(map[string]any)
	storesBefore := len(synced)
	var abandoned []string
	for store, value := range synced {
		deleted, err := e.isStoreDeleted(ctx, store, pushSecret, access)
		if err != nil {
			return err
		}
		pushed, _ := value.(map[string]any)
		for key, entry := range pushed {
			if deleted || (store == workspaceStore && !mayDelete(access, entry)) {
				delete(pushed, key)
				abandoned = append(abandoned, store+"/"+key)
			}
		}
		if deleted { // ESO would need the store even if it has no secrets left
			delete(synced, store)
		}
	}
	if len(abandoned) == 0 && len(synced) == storesBefore {
		return nil
	}

	_, err = client.UpdateStatus(ctx, pushSecret, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	if managed.IgnoreNotFound(err) != nil {
		return fmt.Errorf("release the PushSecret %s/%s: %w", name.GetNamespace(), name.GetName(), err)
	}
	e.Log.Warn("pushed secrets stay in their stores, as the cluster can no longer delete them",
		"namespace", name.GetNamespace(), "pushSecret", name.GetName(), "secrets", abandoned)
	return nil
}

// isStoreDeleted reports whether a store, given as "Kind/name", is gone. It checks a tenant's store only once the
// PushSecret is being deleted.
func (e ESO) isStoreDeleted(ctx context.Context, store string, pushSecret metav1.Object, access state.Secrets,
) (bool, error) {
	if store == workspaceStore {
		return !access.Enabled, nil // while the bridge is on, it creates the store again
	}
	if pushSecret.GetDeletionTimestamp() == nil {
		return false, nil
	}
	kind, name, _ := strings.Cut(store, "/")
	client := e.Clients.Metadata.Resource(eso.Stores).Namespace(pushSecret.GetNamespace())
	if kind == eso.Store.Kind {
		client = e.Clients.Metadata.Resource(eso.ClusterStores)
	}
	_, err := client.Get(ctx, name, metav1.GetOptions{})
	return apierrors.IsNotFound(err), managed.IgnoreNotFound(err)
}

// mayDelete reports whether the cluster's login can delete the secret that an entry of syncedPushSecrets names.
func mayDelete(access state.Secrets, entry any) bool {
	fields, _ := entry.(map[string]any)
	path, _, _ := unstructured.NestedString(fields, "match", "remoteRef", "remoteKey")
	if rest, ok := strings.CutPrefix(path, eso.StoreMount+"/"); ok { // ESO strips these prefixes too
		path = strings.TrimPrefix(rest, "data/")
	}
	return access.Write && vault.PathAllowed(access.Paths, path)
}
