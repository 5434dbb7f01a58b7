// Package queue runs a controller's workers on one of client-go's rate-limited work queues.
package queue

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// ErrSkipped means that a worker has not reconciled a key, and that something else will requeue it. The key keeps its
// backoff.
var ErrSkipped = errors.New("skipped")

// Queue holds the keys that are due. No two workers have the same key at once.
type Queue[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
}

// New returns a Queue that is first in, first out, and in which a key's backoff doubles from minBackoff to maxBackoff.
// That is fair if each workspace has one key. Otherwise, use fairness.NewQueue.
func New[K comparable](minBackoff, maxBackoff time.Duration) Queue[K] {
	return NewOrdered(minBackoff, maxBackoff, workqueue.DefaultQueue[K]())
}

// NewOrdered is like New, but order decides which due key is next.
func NewOrdered[K comparable](minBackoff, maxBackoff time.Duration, order workqueue.Queue[K]) Queue[K] {
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[K](minBackoff, maxBackoff)
	due := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[K]{Queue: order})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{Queue: due})
	config := workqueue.TypedRateLimitingQueueConfig[K]{DelayingQueue: delaying}
	return Queue[K]{workqueue.NewTypedRateLimitingQueueWithConfig(limiter, config)}
}

// AddAll queues each of keys.
func (q Queue[K]) AddAll(keys []K) {
	for _, key := range keys {
		q.Add(key)
	}
}

// Run has workers call work for each key that is due, and requeues a key with backoff if reconcile.NeedsRetry is true
// of its error. When ctx ends, Run shuts the Queue down and waits for the workers.
func (q Queue[K]) Run(ctx context.Context, workers int, work func(context.Context, K) error) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() { q.runWorker(ctx, work) })
	}
	<-ctx.Done()
	q.ShutDown()
	running.Wait()
}

func (q Queue[K]) runWorker(ctx context.Context, work func(context.Context, K) error) {
	for {
		key, shutDown := q.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		switch err := work(ctx, key); {
		case errors.Is(err, ErrSkipped):
		case reconcile.NeedsRetry(err):
			q.AddRateLimited(key)
		default:
			q.Forget(key)
		}
		q.Done(key)
	}
}
