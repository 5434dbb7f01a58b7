// Package queue runs a controller's workers on one of client-go's rate-limited work queues.
package queue

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// Queue holds the keys that are due. No two workers have the same key at once.
type Queue[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
}

// New returns a Queue whose pause before a key's next try doubles from first to last.
func New[K comparable](first, last time.Duration) Queue[K] {
	return Queue[K]{workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[K](first, last))}
}

// Start has workers call work for each key that is due, until ctx ends. The caller calls stop, which
// shuts the Queue down and waits for them.
func (q Queue[K]) Start(ctx context.Context, workers int, work func(context.Context, K)) (stop func()) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for {
				key, closed := q.Get()
				if closed || ctx.Err() != nil {
					return
				}
				work(ctx, key)
				q.Done(key)
			}
		})
	}
	return func() {
		q.ShutDown()
		running.Wait()
	}
}

// RetryIfFailed queues a key again, with backoff, if err calls for that. Otherwise it resets the key's backoff.
func (q Queue[K]) RetryIfFailed(key K, err error) {
	if reconcile.NeedsRetry(err) {
		q.AddRateLimited(key)
	} else {
		q.Forget(key)
	}
}

// Run has workers call work for each key that is due, and retries the keys whose errors call for that. When ctx ends, it
// shuts the Queue down and waits for the workers.
func (q Queue[K]) Run(ctx context.Context, workers int, work func(context.Context, K) error) {
	defer q.Start(ctx, workers, func(ctx context.Context, key K) { q.RetryIfFailed(key, work(ctx, key)) })()
	<-ctx.Done()
}
