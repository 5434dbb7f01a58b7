// Package refreshgate holds back reads of the Secrets that External Secrets (ESO) is about to refresh.
//
// ESO does not run while a cluster sleeps, and starts after the API does. Without a Gate, the request that wakes a
// cluster would get a Secret's value from before the sleep.
package refreshgate

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/keeper/internal/metawatch"
)

// MaxHold is how long after the API's start a read can be held. ESO needs a few seconds, and clients commonly give up
// after 30.
const MaxHold = 20 * time.Second

var events = corev1.SchemeGroupVersion.WithResource("events")

// Gate knows which overdue Secrets have not been refreshed since the cluster started. A nil Gate holds nothing.
type Gate struct {
	startTime time.Time

	mu sync.Mutex
	// pending holds the refreshes by the names of their ExternalSecrets. A refresh that has failed stays in it until it
	// succeeds.
	pending map[cache.ObjectName]*refresh
}

// refresh is the pending refresh of one ExternalSecret.
type refresh struct {
	secret cache.ObjectName
	// before is the ExternalSecret's status at the cluster's start.
	before syncStatus
	// done ends when the Secret is no longer overdue. released ends when reads no longer wait, at the latest with done.
	done, released  context.Context
	finish, release context.CancelFunc
}

func newRefresh(e *externalSecret) *refresh {
	r := &refresh{secret: e.secret(), before: e.Status}
	r.done, r.finish = context.WithCancel(context.Background())
	r.released, r.release = context.WithCancel(r.done)
	return r
}

// isStale reports whether reads have stopped waiting although the Secret is still overdue.
func (r *refresh) isStale() bool { return r.released.Err() != nil && r.done.Err() == nil }

// Run releases each Secret when ESO has refreshed it, or has tried and failed, and the rest after MaxHold. It returns
// when all have been refreshed, or when ctx ends.
func (g *Gate) Run(ctx context.Context, client dynamic.Interface) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	all := g.pendingRefreshes()

	store, informer := newInformer(client, eso.ExternalSecrets, "", g.observeExternalSecret)
	running.Go(func() { informer.RunWithContext(ctx) })
	running.Go(func() {
		if cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
			g.finishDeleted(store)
		}
	})
	running.Go(func() {
		defer g.ReleaseAll()
		ctx, cancel := context.WithDeadline(ctx, g.startTime.Add(MaxHold))
		defer cancel()
		// An ExternalSecret that failed before the sleep keeps its status when it fails again, so only an Event
		// shows the new failure.
		failures := fields.Set{"involvedObject.kind": eso.ExternalSecretKind, "type": corev1.EventTypeWarning}
		_, informer := newInformer(client, events, failures.String(), g.observeEvent)
		informer.RunWithContext(ctx)
	})
	for _, r := range all {
		select {
		case <-r.done.Done():
		case <-ctx.Done():
			return
		}
	}
}

// finishDeleted finishes the refreshes whose ExternalSecrets were deleted before the informer's first list.
func (g *Gate) finishDeleted(existing cache.Store) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for name := range g.pending {
		if _, exists, _ := existing.GetByKey(name.String()); !exists { // it returns no error
			g.finish(name)
		}
	}
}

func (g *Gate) observeExternalSecret(object *unstructured.Unstructured, deleted bool) {
	e, err := kube.Kind[externalSecret]{}.Decode(object, nil)
	g.mu.Lock()
	defer g.mu.Unlock()
	name := cache.MetaObjectToName(object)
	r := g.pending[name]
	if r == nil {
		return
	}
	if deleted || err != nil || !equality.Semantic.DeepEqual(e.Status, r.before) || !e.isOverdue(time.Now()) {
		g.finish(name)
	}
}

func (g *Gate) observeEvent(object *unstructured.Unstructured, _ bool) {
	event, err := kube.Kind[corev1.Event]{}.Decode(object, nil)
	if err != nil || event.LastTimestamp.Time.Before(g.startTime.Truncate(time.Second)) {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if r := g.pending[cache.NewObjectName(event.InvolvedObject.Namespace, event.InvolvedObject.Name)]; r != nil {
		r.release()
	}
}

// ReleaseAll stops holding reads. A read of a Secret that is still overdue gets a warning instead.
func (g *Gate) ReleaseAll() {
	for _, r := range g.pendingRefreshes() {
		r.release()
	}
}

// finish records that a Secret is no longer overdue. The caller must hold g.mu.
func (g *Gate) finish(name cache.ObjectName) {
	g.pending[name].finish()
	delete(g.pending, name)
}

func (g *Gate) pendingRefreshes() []*refresh {
	if g == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.pending))
}

// newInformer returns an informer that calls changed for each object that fieldSelector selects, and for each
// change to such an object.
func newInformer(client dynamic.Interface, resource schema.GroupVersionResource, fieldSelector string,
	changed func(object *unstructured.Unstructured, deleted bool),
) (cache.Store, cache.Controller) {
	handler := func(obj any, deleted bool) {
		if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
			obj = tombstone.Obj
		}
		if object, ok := obj.(*unstructured.Unstructured); ok {
			changed(object, deleted)
		}
	}
	return cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				options.FieldSelector = fieldSelector
				return client.Resource(resource).List(ctx, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				options.FieldSelector = fieldSelector
				return client.Resource(resource).Watch(ctx, options)
			},
		}, client),
		ObjectType: &unstructured.Unstructured{},
		Handler:    metawatch.Handler(handler),
	})
}
