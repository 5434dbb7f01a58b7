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
	"slipway.dev/slipway/pkg/internal/process/trigger"
)

// lister reads the informer of one kind.
type lister[T any] struct{ informer cache.SharedIndexInformer }

// addInformer adds an informer over all workspaces to s. It uses kcp's informer, which keys objects by logical cluster
// too: client-go's would merge two workspaces' objects of one name. trim, unless it is nil, edits each object before it
// is cached.
func addInformer[T any](s *shard, kind kube.Kind[T], trim func(*T), onChange func(metav1.Object)) lister[T] {
	resource, bindingChanged := s.client.Resource(kind.Resource), trigger.New()
	s.onBinding = append(s.onBinding, bindingChanged)
	informer := kcpinformers.NewSharedIndexInformer(plainListWatch{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return listWhenServed(ctx, resource, options, bindingChanged)
		},
		WatchFuncWithContext: resource.Watch,
	}}, &unstructured.Unstructured{}, 0, cache.Indexers{
		kcpcache.ClusterIndexName: kcpcache.ClusterIndexFunc,
		clusterKeyIndex:           indexByClusterKey,
	})
	// This fails only on an informer that has been started.
	_ = informer.SetTransform(func(obj any) (any, error) { return decode(kind, trim, obj), nil })
	s.informers = append(s.informers, informer)

	l := lister[T]{informer}
	l.addHandler(func(old, now *T) {
		// After a gap in the watch, old may be another object of the same name.
		for _, obj := range []*T{old, now} {
			if obj != nil {
				onChange(kube.MetaOf(obj))
			}
		}
	})
	return l
}

// addHandler calls handle for each change. old is nil for a new object, and now is nil for a deleted one.
func (l lister[T]) addHandler(handle func(old, now *T)) {
	typed := func(obj any) *T {
		if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
			obj = tombstone.Obj
		}
		found, _ := obj.(*T)
		return found
	}
	// This fails only on an informer that has been stopped.
	_, _ = l.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { handle(nil, typed(obj)) },
		UpdateFunc: func(old, now any) { handle(typed(old), typed(now)) },
		DeleteFunc: func(obj any) { handle(typed(obj), nil) },
	})
}

// listWhenServed lists a resource, and retries while kcp does not serve it, as before the export's first binding. The
// informer's own backoff would keep the first user waiting for up to a minute.
func listWhenServed(
	ctx context.Context, resource kcpdynamic.ResourceClusterInterface, options metav1.ListOptions,
	bindingChanged <-chan struct{},
) (runtime.Object, error) {
	const minDelay, maxDelay = 50 * time.Millisecond, time.Minute
	for delay := minDelay; ; delay = min(2*delay, maxDelay) {
		list, err := resource.List(ctx, options)
		if !apierrors.IsNotFound(err) {
			return list, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-bindingChanged:
			delay = minDelay
		case <-time.After(delay):
		}
	}
}

// decode never fails, because one tenant's object must not stop the informer of all. An object that it cannot convert
// stays unstructured, and the lister skips it.
func decode[T any](kind kube.Kind[T], trim func(*T), obj any) any {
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

// plainListWatch asks for a list and then a watch. An older kcp's virtual workspace accepts a streamed list, and never
// ends it.
type plainListWatch struct{ *cache.ListWatch }

func (plainListWatch) IsWatchListSemanticsUnSupported() bool { return true }

func (l lister[T]) hasSynced() bool { return l.informer.HasSynced() }

func (l lister[T]) get(in logicalcluster.Name, namespace, name string) *T {
	obj, _, _ := l.informer.GetIndexer().GetByKey(kcpcache.ToClusterAwareKey(in.String(), namespace, name))
	found, _ := obj.(*T)
	return found
}

// list returns the objects of a workspace, or of all workspaces if the name is empty.
func (l lister[T]) list(in logicalcluster.Name) (all []*T) {
	var objects []any
	if in.Empty() {
		objects = l.informer.GetIndexer().List()
	} else {
		objects, _ = l.informer.GetIndexer().ByIndex(kcpcache.ClusterIndexName, kcpcache.ClusterIndexKey(in))
	}
	for _, obj := range objects {
		if found, ok := obj.(*T); ok {
			all = append(all, found)
		}
	}
	return all
}
