package bridge

import (
	"context"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/process/trigger"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/finalizers"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/metawatch"
)

// watcher watches the objects of ESO's kinds in the cluster.
type watcher struct {
	clients managed.Clients
	demand  *demand
	status  *statusTracker
	// checkPushSecrets fires when a PushSecret may have become impossible to finalize.
	checkPushSecrets trigger.Trigger
}

// awaitServed waits, for up to retryInterval, until the apiserver serves the resources of CRDs that are new.
func (w *watcher) awaitServed(ctx context.Context, crds []eso.CRD) {
	ctx, cancel := context.WithTimeout(ctx, retryInterval)
	defer cancel()
	for _, crd := range crds {
		_ = wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			_, err := w.clients.Metadata.Resource(crd.Resource).List(ctx, metav1.ListOptions{Limit: 1})
			return !apierrors.IsNotFound(err), nil
		})
	}
}

// watchObjects counts a resource's objects as demand for ESO, except Slipway's own store. It returns when ctx ends.
func (w *watcher) watchObjects(ctx context.Context, resource schema.GroupVersionResource) {
	isStore := resource == eso.Stores || resource == eso.ClusterStores
	metawatch.Watch(ctx, w.clients.Metadata.Resource(resource), "", func(name cache.ObjectName, deleted bool) {
		if (resource == eso.PushSecrets && !deleted) || (isStore && deleted) {
			w.checkPushSecrets.Fire()
		}
		if resource != eso.Store.Resource || name.Name != eso.Store.Name {
			w.demand.setObject(resource.String()+"/"+name.String(), !deleted)
		}
	})
}

// watchStore copies the Ready condition of Slipway's ClusterSecretStore to the status, until ctx ends.
func (w *watcher) watchStore(ctx context.Context) {
	type store struct {
		Status struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	stores := kube.Kind[store]{Resource: eso.Store.Resource, Name: eso.Store.Kind}.On(w.clients.Dynamic)
	_, _ = stores.WaitFor(ctx, eso.Store.Name, func(s *store) (bool, error) {
		var ready *metav1.Condition
		if s != nil {
			ready = meta.FindStatusCondition(s.Status.Conditions, "Ready")
		}
		w.status.update(func() { w.status.storeReady = ready })
		return false, nil
	})
}

// unblockPushSecrets releases the PushSecrets that ESO cannot finalize. It looks for them whenever a PushSecret
// changes, a store is deleted, or the cluster's access may have changed, until ctx ends.
func (w *watcher) unblockPushSecrets(ctx context.Context, releaser finalizers.ESO,
	desired *latest.Value[*state.Cluster],
) {
	for {
		cluster, reconfigured := desired.Get()
		var retry <-chan time.Time
		if err := releaser.UnblockDeletedPushSecrets(ctx, cluster.Secrets); err != nil && ctx.Err() == nil {
			slog.Warn("release PushSecrets", "error", err)
			retry = time.After(retryInterval)
		}
		select {
		case <-ctx.Done():
			return
		case <-reconfigured:
		case <-w.checkPushSecrets:
		case <-retry:
		}
	}
}
