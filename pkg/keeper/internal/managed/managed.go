// Package managed keeps a fixed set of objects in a cluster, and puts back what is changed of them.
package managed

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/keeper/internal/notify"
)

const (
	workers = 4
	// patience is how often an object may fail before that is reported: some have to wait for others.
	patience = 8
)

// Cluster is the way to a cluster. Most requests go through Names, whose answers are small.
type Cluster struct {
	Objects dynamic.Interface
	Names   metadata.Interface
}

// Connect makes no request.
func Connect(config *rest.Config) (Cluster, error) {
	objects, objectsErr := dynamic.NewForConfig(config)
	names, namesErr := metadata.NewForConfig(config)
	return Cluster{objects, names}, errors.Join(objectsErr, namesErr)
}

// Keep returns when ctx ends. It calls report with nil whenever all the objects are as they should
// be, and with the reason while one cannot be made so.
func (c Cluster) Keep(ctx context.Context, objects []kube.Object, report func(error)) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[*kept](20*time.Millisecond, 10*time.Second))
	context.AfterFunc(ctx, queue.ShutDown)
	var running sync.WaitGroup
	defer running.Wait()

	all, byResource := make([]*kept, len(objects)), map[schema.GroupVersionResource]map[cache.ObjectName]*kept{}
	for i, object := range objects {
		all[i] = &kept{Object: object}
		if byResource[object.Resource] == nil {
			byResource[object.Resource] = map[cache.ObjectName]*kept{}
		}
		byResource[object.Resource][cache.NewObjectName(object.Namespace, object.Name)] = all[i]
		queue.Add(all[i])
	}
	// A kind is watched once one of its objects exists, and so once it is served.
	watch := map[schema.GroupVersionResource]func(){}
	for resource, byName := range byResource {
		watch[resource] = sync.OnceFunc(func() {
			running.Go(func() {
				notify.Each(ctx, c.Names.Resource(resource), notify.Ours, func(name cache.ObjectName, _ bool) {
					if k := byName[name]; k != nil {
						queue.Add(k)
					}
				})
			})
			// For one that went between being made and being watched.
			for _, k := range byName {
				queue.AddAfter(k, 5*time.Second)
			}
		})
	}

	var mu sync.Mutex
	// conclude reports the first problem of any object, or nil once all have been tried.
	conclude := func(k *kept, problem error) {
		mu.Lock()
		defer mu.Unlock()
		k.tried, k.problem = true, problem
		if i := slices.IndexFunc(all, func(k *kept) bool { return k.problem != nil }); i >= 0 {
			report(all[i].problem)
		} else if !slices.ContainsFunc(all, func(k *kept) bool { return !k.tried }) {
			report(nil)
		}
	}
	for range workers {
		running.Go(func() {
			for k, closed := queue.Get(); !closed; k, closed = queue.Get() {
				if err := k.ensure(ctx, c); err == nil {
					queue.Forget(k)
					watch[k.Resource]()
					conclude(k, nil)
				} else {
					queue.AddRateLimited(k)
					if ctx.Err() == nil && queue.NumRequeues(k) > patience {
						slog.Warn("keep an object", "object", k.Object, "error", err)
						conclude(k, fmt.Errorf("cannot write the %s: %w", k.Object, err))
					}
				}
				queue.Done(k)
			}
		})
	}
}
