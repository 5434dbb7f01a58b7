// Package overdue holds back reads of the Secrets that External Secrets (ESO) is about to refresh.
//
// ESO does not run while a cluster sleeps, and starts after the API does. Without a Gate, the request that wakes a
// cluster would get a Secret's value from before the sleep.
package overdue

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"slipway.dev/slipway/pkg/internal/eso"
	"slipway.dev/slipway/pkg/internal/kube"
)

// Limit is how long after the API's start a read can be held. ESO needs a few seconds, and clients commonly give up
// after 30.
const Limit = 20 * time.Second

var events = corev1.SchemeGroupVersion.WithResource("events")

// Gate knows which Secrets still wait for their first refresh since the cluster started. A nil Gate holds nothing.
type Gate struct {
	began time.Time

	mu sync.Mutex
	// pending has the ExternalSecrets' names as its keys.
	pending map[cache.ObjectName]*refresh
}

// refresh is what one ExternalSecret is waited for.
type refresh struct {
	secret cache.ObjectName
	before syncStatus
	// failed may be read once done is closed.
	done   chan struct{}
	failed bool
}

// Run releases each Secret when ESO has refreshed it, or has tried and failed. It releases the rest after Limit, or
// when ctx ends.
func (g *Gate) Run(ctx context.Context, client dynamic.Interface) {
	var informers sync.WaitGroup
	defer informers.Wait()
	defer g.ReleaseAll()
	ctx, cancel := context.WithDeadline(ctx, g.began.Add(Limit))
	defer cancel()
	waiting := g.waiting()
	informers.Go(func() { inform(ctx, client, eso.ExternalSecrets, "", g.observeExternalSecret) })
	// An ExternalSecret that failed before the sleep keeps its status when it fails again, so only an Event tells.
	failures := fields.Set{"involvedObject.kind": eso.ExternalSecretKind, "type": corev1.EventTypeWarning}
	informers.Go(func() { inform(ctx, client, events, failures.String(), g.observeEvent) })
	for _, r := range waiting {
		select {
		case <-r.done:
		case <-ctx.Done():
			return
		}
	}
}

func (g *Gate) observeExternalSecret(object *unstructured.Unstructured, gone bool) {
	e, err := kube.Kind[externalSecret]{}.Decode(object, nil)
	g.mu.Lock()
	defer g.mu.Unlock()
	name := cache.MetaObjectToName(object)
	r := g.pending[name]
	if r != nil && (gone || err != nil || !e.Status.equal(r.before) || !e.isOverdue(time.Now())) {
		g.release(name, false)
	}
}

func (g *Gate) observeEvent(object *unstructured.Unstructured, _ bool) {
	event, err := kube.Kind[corev1.Event]{}.Decode(object, nil)
	if err != nil || event.LastTimestamp.Time.Before(g.began.Truncate(time.Second)) {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.release(cache.NewObjectName(event.InvolvedObject.Namespace, event.InvolvedObject.Name), true)
}

// ReleaseAll lets every read through, for when ESO will refresh nothing more.
func (g *Gate) ReleaseAll() {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for name := range g.pending {
		g.release(name, true)
	}
}

// release needs g.mu to be held.
func (g *Gate) release(name cache.ObjectName, failed bool) {
	if r := g.pending[name]; r != nil {
		delete(g.pending, name)
		r.failed = failed
		close(r.done)
	}
}

func (g *Gate) waiting() []*refresh {
	if g == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.pending))
}

// inform calls changed for each object that fieldSelector picks, and for each change to one, until ctx ends.
func inform(ctx context.Context, client dynamic.Interface, resource schema.GroupVersionResource, fieldSelector string,
	changed func(object *unstructured.Unstructured, gone bool),
) {
	tell := func(obj any, gone bool) {
		if object, ok := obj.(*unstructured.Unstructured); ok {
			changed(object, gone)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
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
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { tell(obj, false) },
			UpdateFunc: func(_, obj any) { tell(obj, false) },
			DeleteFunc: func(obj any) { tell(obj, true) },
		},
	})
	informer.RunWithContext(ctx)
}
