// Package metawatch watches a resource in a cluster, and keeps only its objects' names in memory.
package metawatch

import (
	"context"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/process/backoff"
)

// ManagedSelector selects the objects that Slipway manages in a cluster. An object that loses the label is reported as
// deleted.
const ManagedSelector = kube.ManagedBy + "=" + kube.FieldManager

// Watch calls changed for each object that labelSelector selects, and for each change to such an object. It returns
// when ctx ends.
func Watch(ctx context.Context, client metadata.ResourceInterface, labelSelector string,
	changed func(name cache.ObjectName, deleted bool),
) {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				options.LabelSelector = labelSelector
				return listOnceServed(ctx, client, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				options.LabelSelector = labelSelector
				return client.Watch(ctx, options)
			},
		},
		ObjectType: &metav1.PartialObjectMetadata{},
		Transform:  keepOnlyName,
		Handler: Handler(func(obj any, deleted bool) {
			if name, err := cache.DeletionHandlingObjectToName(obj); err == nil {
				changed(name, deleted)
			}
		}),
	})
	informer.RunWithContext(ctx)
}

// Handler passes all of an informer's events to one function. A deleted object may be a cache.DeletedFinalStateUnknown.
type Handler func(obj any, deleted bool)

// OnAdd implements cache.ResourceEventHandler.
func (h Handler) OnAdd(obj any, _ bool) { h(obj, false) }

// OnUpdate implements cache.ResourceEventHandler.
func (h Handler) OnUpdate(_, obj any) { h(obj, false) }

// OnDelete implements cache.ResourceEventHandler.
func (h Handler) OnDelete(obj any) { h(obj, true) }

func keepOnlyName(obj any) (any, error) {
	if o, ok := obj.(*metav1.PartialObjectMetadata); ok {
		o.ObjectMeta = metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name, ResourceVersion: o.ResourceVersion}
	}
	return obj, nil
}

// listOnceServed waits for a new CRD's resource to be served. The informer would log each attempt as an error.
func listOnceServed(ctx context.Context, client metadata.ResourceInterface, options metav1.ListOptions,
) (*metav1.PartialObjectMetadataList, error) {
	delays := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 1.5, Steps: math.MaxInt, Cap: 30 * time.Second}
	for {
		if list, err := client.List(ctx, options); !apierrors.IsNotFound(err) {
			return list, err
		}
		if !backoff.Sleep(ctx, delays.Step()) {
			return nil, ctx.Err()
		}
	}
}
