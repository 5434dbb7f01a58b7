package kcpwatch

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
)

// kcp serves a watch with the schema that was current when the watch began, and drops the fields which that schema
// lacks. So after an upgrade of the export, a shard gets new informers, which replace the old ones once they have
// synced.

// schemaSettleTime lets kcp finish moving its bindings, and its virtual workspace, to the new schemas.
const schemaSettleTime = 2 * time.Second

// schemasChanged reports whether a bound resource has a new schema. It is false for a binding that only gains
// resources.
func schemasChanged(old, now *apisv1alpha1.APIBinding) bool {
	for _, was := range old.Status.BoundResources {
		for _, is := range now.Status.BoundResources {
			if is.Group == was.Group && is.Resource == was.Resource && is.Schema.UID != was.Schema.UID {
				return true
			}
		}
	}
	return false
}

// runShard runs a shard's informers, and restarts them after each change of the schemas,
// until ctx ends or the slice no longer lists it.
func (w *Watcher) runShard(ctx context.Context, running *sync.WaitGroup, s *shard) {
	running.Go(s.run)
	for s.awaitSchemaChange() {
		next, err := newShard(ctx, w, s.url)
		if err != nil {
			slog.Error("watch with the new schemas", "error", err)
			continue
		}
		running.Go(next.run)
		select {
		case <-next.allSynced:
		case <-s.done:
		}
		if !w.replaceShard(s, next) {
			next.stop()
			return
		}
		s.stop()
		s = next
		w.EnqueueAll()
	}
}

// awaitSchemaChange returns true once a schema has changed, and schemaSettleTime has passed without another change. It
// returns false when the shard has been stopped.
func (s *shard) awaitSchemaChange() bool {
	var quiet <-chan time.Time
	for {
		select {
		case <-s.done:
			return false
		case <-s.outdated:
			quiet = time.After(schemaSettleTime)
		case <-quiet:
			return true
		}
	}
}

// replaceShard puts next in the place of old. It returns false if old is no longer in use, or next has not synced.
func (w *Watcher) replaceShard(old, next *shard) bool {
	w.updating.Lock()
	defer w.updating.Unlock()
	shards := maps.Clone(w.Cache.loadShards())
	if shards[old.url] != old || !next.synced.Load() {
		return false
	}
	shards[old.url] = next
	w.Cache.shards.Store(shards)
	return true
}
