package kcpwatch

import (
	"context"
	"log/slog"
	"time"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	kcpinformers "github.com/kcp-dev/apimachinery/v2/third_party/informers"
	kcpdynamic "github.com/kcp-dev/client-go/dynamic"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/trigger"
)

// store reads the cache of one kind.
type store[T any] struct {
	indexer   cache.Indexer
	hasSynced cache.InformerSynced
}

// inform adds a wildcard informer to s. kcp's keys objects by logical cluster too, where the stock
// one would merge two workspaces' objects of one name. trim, if set, edits what is cached.
func inform[T any](s *shard, kind kube.Kind[T], trim func(*T), changed func(metav1.Object)) store[T] {
	resource, bound := s.client.Resource(kind.Resource), trigger.New()
	s.onBinding = append(s.onBinding, bound)
	informer := kcpinformers.NewSharedIndexInformer(plainListWatch{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return listWhenServed(ctx, resource, options, bound)
		},
		WatchFuncWithContext: resource.Watch,
	}}, &unstructured.Unstructured{}, 0, cache.Indexers{kcpcache.ClusterIndexName: kcpcache.ClusterIndexFunc})

	notify := func(obj any) {
		if last, ok := obj.(cache.DeletedFinalStateUnknown); ok {
			obj = last.Obj
		}
		if meta, ok := obj.(metav1.Object); ok {
			changed(meta)
		}
	}
	// Both fail only on an informer that has been started.
	_ = informer.SetTransform(func(obj any) (any, error) { return typed(kind, trim, obj), nil })
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: notify, DeleteFunc: notify, UpdateFunc: func(old, obj any) {
			notify(old) // after a gap in the watch, it may be another object of that name
			notify(obj)
		},
	})
	s.informers = append(s.informers, informer)
	return store[T]{informer.GetIndexer(), informer.HasSynced}
}

// observe shows see each version of the objects of the informer that was last added to s, and whether that has gone.
func observe[T any](s *shard, see func(obj *T, gone bool)) {
	notify := func(obj any, gone bool) {
		if last, ok := obj.(cache.DeletedFinalStateUnknown); ok {
			obj = last.Obj
		}
		if obj, ok := obj.(*T); ok {
			see(obj, gone)
		}
	}
	_, _ = s.informers[len(s.informers)-1].AddEventHandler(cache.ResourceEventHandlerFuncs{ // it has not been started
		AddFunc:    func(obj any) { notify(obj, false) },
		UpdateFunc: func(_, obj any) { notify(obj, false) },
		DeleteFunc: func(obj any) { notify(obj, true) },
	})
}

// listWhenServed waits for the first binding, before which kcp does not serve an exported kind. The
// informer's own back-off would keep the first user waiting for up to a minute.
func listWhenServed(ctx context.Context, resource kcpdynamic.ResourceClusterInterface, options metav1.ListOptions, bound <-chan struct{}) (runtime.Object, error) {
	const firstPause, lastPause = 50 * time.Millisecond, time.Minute
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		list, err := resource.List(ctx, options)
		if !apierrors.IsNotFound(err) {
			return list, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-bound:
			pause = firstPause
		case <-time.After(pause):
		}
	}
}

// typed never fails, because one tenant's object must not stop the cache of all. What it cannot
// convert stays as it is, and get and list pass over it.
func typed[T any](kind kube.Kind[T], trim func(*T), obj any) any {
	u, ok := obj.(*unstructured.Unstructured)
	if !ok {
		return obj
	}
	u.SetManagedFields(nil)
	converted, err := kind.Decode(u, nil)
	if err != nil {
		slog.Error("ignoring an object", "logicalCluster", logicalcluster.From(u), "error", err)
		return obj
	}
	if trim != nil {
		trim(converted)
	}
	return converted
}

// plainListWatch asks for a list and then a watch. An older kcp's virtual workspace accepts a
// streamed list, and never ends it.
type plainListWatch struct{ *cache.ListWatch }

func (plainListWatch) IsWatchListSemanticsUnSupported() bool { return true }

func (s store[T]) get(in logicalcluster.Name, namespace, name string) *T {
	obj, _, _ := s.indexer.GetByKey(kcpcache.ToClusterAwareKey(in.String(), namespace, name))
	found, _ := obj.(*T)
	return found
}

// list returns the objects of a workspace, or of all when that is empty.
func (s store[T]) list(in logicalcluster.Name) []*T {
	var objects []any
	if in.Empty() {
		objects = s.indexer.List()
	} else {
		objects, _ = s.indexer.ByIndex(kcpcache.ClusterIndexName, kcpcache.ClusterIndexKey(in))
	}
	var all []*T
	for _, obj := range objects {
		if found, ok := obj.(*T); ok {
			all = append(all, found)
		}
	}
	return all
}
