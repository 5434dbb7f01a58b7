package kube

import (
	"context"
	"errors"
	"iter"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"slipway.dev/slipway/pkg/internal/process/backoff"
)

const (
	// relistDelay keeps a list-and-watch loop from spinning while the server is down.
	relistDelay = 250 * time.Millisecond
	// forbiddenDelay is a Cache's delay after a 403, which lasts until someone grants the right.
	forbiddenDelay = 2 * time.Second
)

// Named returns the options that select the objects with the given name.
func Named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}
}

// WaitFor watches one object until done returns true or an error, and returns the last state of the object. done gets
// nil while the object does not exist. WaitFor retries after every failure but a 401, so it outlasts a restart of the
// server. When ctx ends, it returns ctx's error, joined with the server's last error.
func (c Client[T]) WaitFor(ctx context.Context, name string, done func(*T) (bool, error)) (*T, error) {
	var last *T
	for {
		var watchErr error
		for event, err := range c.listAndWatch(ctx, name) {
			if err != nil {
				watchErr = err
				break
			}
			last = nil
			if !event.deleted {
				if last, err = c.kind.Decode(event.Unstructured, nil); err != nil {
					return nil, err
				}
			}
			if finished, err := done(last); finished || err != nil {
				return last, err
			}
		}
		if apierrors.IsUnauthorized(watchErr) {
			return last, watchErr
		}

		if !backoff.Sleep(ctx, relistDelay) {
			if errors.Is(watchErr, ctx.Err()) {
				watchErr = nil
			}
			return last, errors.Join(ctx.Err(), watchErr)
		}
	}
}

// watchEvent is a new state of an object.
type watchEvent struct {
	*unstructured.Unstructured
	deleted bool
}

// listAndWatch is like watch for one object, but first yields the object's current state. An object that does not exist
// is yielded as deleted, with no content.
func (c Client[T]) listAndWatch(ctx context.Context, name string) iter.Seq2[watchEvent, error] {
	return func(yield func(watchEvent, error) bool) {
		options := Named(name)
		list, err := c.raw.List(ctx, options)
		if err != nil {
			yield(watchEvent{}, err)
			return
		}
		current := watchEvent{deleted: true}
		if len(list.Items) > 0 {
			current = watchEvent{Unstructured: &list.Items[0]}
		}
		if yield(current, nil) {
			options.ResourceVersion = list.GetResourceVersion()
			c.watch(ctx, options)(yield)
		}
	}
}

// watch yields the events of one watch request. If the watch fails, the error is the last thing that it yields.
func (c Client[T]) watch(ctx context.Context, options metav1.ListOptions) iter.Seq2[watchEvent, error] {
	return func(yield func(watchEvent, error) bool) {
		watcher, err := c.raw.Watch(ctx, options)
		if err != nil {
			yield(watchEvent{}, err)
			return
		}
		defer watcher.Stop()

		for event := range watcher.ResultChan() {
			u, ok := event.Object.(*unstructured.Unstructured)
			if event.Type == watch.Error || !ok {
				yield(watchEvent{}, apierrors.FromObject(event.Object))
				return
			}
			if !yield(watchEvent{u, event.Type == watch.Deleted}, nil) {
				return
			}
		}
	}
}
