// Package notify tells of the changes to a kind in a cluster, at the cost of only the objects' names.
package notify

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
)

// Ours selects what Slipway keeps in a cluster. An object that loses the label is told of as gone.
const Ours = kube.ManagedBy + "=" + kube.FieldManager

// Each calls changed for each object that selector picks, and for each change to one, until ctx ends.
func Each(ctx context.Context, resource metadata.ResourceInterface, selector string, changed func(name cache.ObjectName, gone bool)) {
	tell := func(obj any, gone bool) {
		if name, err := cache.DeletionHandlingObjectToName(obj); err == nil {
			changed(name, gone)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				options.LabelSelector = selector
				return listOnceServed(ctx, resource, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				options.LabelSelector = selector
				return resource.Watch(ctx, options)
			},
		},
		ObjectType: &metav1.PartialObjectMetadata{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { tell(obj, false) },
			UpdateFunc: func(_, obj any) { tell(obj, false) },
			DeleteFunc: func(obj any) { tell(obj, true) },
		},
		Transform: func(obj any) (any, error) {
			if full, ok := obj.(*metav1.PartialObjectMetadata); ok {
				full.ObjectMeta = metav1.ObjectMeta{Namespace: full.Namespace, Name: full.Name, ResourceVersion: full.ResourceVersion}
			}
			return obj, nil
		},
	})
	informer.RunWithContext(ctx)
}

// listOnceServed waits for a kind whose CRD is new, which the informer would log as an error at each try.
func listOnceServed(ctx context.Context, resource metadata.ResourceInterface, options metav1.ListOptions) (list *metav1.PartialObjectMetadataList, err error) {
	pause := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 1.5, Steps: math.MaxInt, Cap: 30 * time.Second}.DelayFunc()
	err = pause.Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		var err error
		if list, err = resource.List(ctx, options); apierrors.IsNotFound(err) {
			return false, nil
		}
		return true, err
	})
	return list, err
}
