// Package managed reconciles a fixed set of objects in a cluster: it creates them, and reverts changes to them.
package managed

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/keeper/internal/metawatch"
)

const (
	workers = 4
	// quietRetries is how often an object may fail before that is reported. Some objects have to wait for others.
	quietRetries = 8
)

// Clients holds the clients for a cluster. Most requests use the metadata client, whose responses are small.
type Clients struct {
	Dynamic  dynamic.Interface
	Metadata metadata.Interface
}

// NewClients returns the clients for a cluster. It sends no request, and panics if config is invalid.
func NewClients(config *rest.Config) Clients {
	return Clients{dynamic.NewForConfigOrDie(config), metadata.NewForConfigOrDie(config)}
}

// Reconcile reconciles the objects until ctx ends. It calls report with nil whenever all are up to date, and with an
// error while one of them cannot be written. Calls to report do not overlap.
func (c Clients) Reconcile(ctx context.Context, objects []kube.Object, report func(error)) {
	r := &reconciler{
		clients: c,
		report:  report,
		queue: workqueue.NewTypedRateLimitingQueue(
			workqueue.NewTypedItemExponentialFailureRateLimiter[*target](20*time.Millisecond, 10*time.Second)),
		watched: sets.New[schema.GroupVersionResource](),
	}
	context.AfterFunc(ctx, r.queue.ShutDown)
	for _, object := range objects {
		t := &target{Object: object}
		r.targets = append(r.targets, t)
		r.queue.Add(t)
	}
	for range workers {
		r.running.Go(func() {
			for t, shutdown := r.queue.Get(); !shutdown; t, shutdown = r.queue.Get() {
				r.reconcile(ctx, t)
				r.queue.Done(t)
			}
		})
	}
	r.running.Wait()
}

type reconciler struct {
	clients Clients
	targets []*target
	report  func(error)
	queue   workqueue.TypedRateLimitingInterface[*target]
	running sync.WaitGroup

	// mu guards watched, each target's result, and the calls to report.
	mu      sync.Mutex
	watched sets.Set[schema.GroupVersionResource]
}

func (r *reconciler) reconcile(ctx context.Context, t *target) {
	err := t.ensure(ctx, r.clients)
	if err == nil {
		r.queue.Forget(t)
		r.watch(ctx, t.Resource) // only now is the resource known to be served
		r.setResult(t, nil)
		return
	}
	r.queue.AddRateLimited(t)
	if ctx.Err() == nil && r.queue.NumRequeues(t) > quietRetries {
		slog.Warn("reconcile an object", "object", t.Object, "error", err)
		r.setResult(t, fmt.Errorf("cannot write the %s: %w", t.Object, err))
	}
}

// watch starts to watch a resource, unless it is being watched already.
func (r *reconciler) watch(ctx context.Context, resource schema.GroupVersionResource) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watched.Has(resource) {
		return
	}
	r.watched.Insert(resource)

	byName := map[cache.ObjectName]*target{}
	for _, t := range r.targets {
		if t.Resource == resource {
			byName[cache.NewObjectName(t.Namespace, t.Name)] = t
			r.queue.AddAfter(t, 5*time.Second) // it may be deleted before the watch has started
		}
	}
	r.running.Go(func() {
		client := r.clients.Metadata.Resource(resource)
		metawatch.Watch(ctx, client, metawatch.ManagedSelector, func(n cache.ObjectName, _ bool) {
			if t := byName[n]; t != nil {
				r.queue.Add(t)
			}
		})
	})
}

// setResult records a target's result. It then reports the first error of any target, or nil once all have a result.
func (r *reconciler) setResult(t *target, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t.hasResult, t.err = true, err
	complete := true
	for _, other := range r.targets {
		if other.err != nil {
			r.report(other.err)
			return
		}
		complete = complete && other.hasResult
	}
	if complete {
		r.report(nil)
	}
}

// Owns reports whether an object exists, and whether it has Slipway's label.
func (c Clients) Owns(ctx context.Context, o kube.Object) (exists, managed bool, err error) {
	live, err := c.metadataClient(o).Get(ctx, o.Name, metav1.GetOptions{})
	if err != nil {
		return false, false, IgnoreNotFound(err)
	}
	return true, live.Labels[kube.ManagedBy] == kube.FieldManager, nil
}

// Remove deletes an object if it has Slipway's label.
func (c Clients) Remove(ctx context.Context, o kube.Object) error {
	if _, managed, err := c.Owns(ctx, o); !managed {
		return err
	}
	return IgnoreNotFound(c.metadataClient(o).Delete(ctx, o.Name, metav1.DeleteOptions{}))
}

func (c Clients) metadataClient(o kube.Object) metadata.ResourceInterface {
	return c.Metadata.Resource(o.Resource).Namespace(o.Namespace)
}

// IgnoreNotFound returns nil for a NotFound error, and any other error as it is.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
