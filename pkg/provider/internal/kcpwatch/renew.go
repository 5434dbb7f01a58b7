package kcpwatch

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
)

// kcp serves a watch with the schema that it began under, and drops the fields that this lacks. So after
// an upgrade of the export, a shard's cache is filled anew, beside the one in use.

// renewPause lets kcp finish moving its bindings, and its virtual workspace, to the new schemas.
const renewPause = 2 * time.Second

// schemasChanged is false for a binding that is only being made.
func schemasChanged(old, now any) bool {
	before, wasBinding := old.(*apisv1alpha1.APIBinding)
	after, isBinding := now.(*apisv1alpha1.APIBinding)
	return wasBinding && isBinding && slices.ContainsFunc(before.Status.BoundResources, func(was apisv1alpha1.BoundAPIResource) bool {
		return slices.ContainsFunc(after.Status.BoundResources, func(is apisv1alpha1.BoundAPIResource) bool {
			return is.Group == was.Group && is.Resource == was.Resource && is.Schema.UID != was.Schema.UID
		})
	})
}

// keep runs a shard, and each of its successors, until ctx ends or the slice no longer lists it.
func (w *Watcher) keep(ctx context.Context, running *sync.WaitGroup, s *shard) {
	running.Go(s.run)
	for s.awaitOutdated() {
		next, err := newShard(ctx, w, s.url)
		if err != nil {
			slog.Error("watch with the new schemas", "error", err)
			continue
		}
		running.Go(next.run)
		select {
		case <-next.filled:
		case <-s.done:
		}
		if !w.succeed(s, next) {
			next.stop()
			return
		}
		s.stop()
		s = next
		w.TouchAll()
	}
}

// awaitOutdated returns false when the shard has been stopped.
func (s *shard) awaitOutdated() bool {
	var quiet <-chan time.Time
	for {
		select {
		case <-s.done:
			return false
		case <-s.outdated:
			quiet = time.After(renewPause)
		case <-quiet:
			return true
		}
	}
}

func (w *Watcher) succeed(old, next *shard) bool {
	w.listing.Lock()
	defer w.listing.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.listed[old.url] != old || !next.synced.Load() {
		return false
	}
	w.listed = maps.Clone(w.listed)
	w.listed[old.url] = next
	return true
}
