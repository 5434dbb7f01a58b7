package kcpwatch

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
)

// Cache reads the informers of every shard that has synced. The objects that it returns must not be changed.
type Cache struct {
	// shards holds a shardsByURL, which is replaced and never changed.
	shards atomic.Value
}

type shardsByURL map[string]*shard

// loadShards returns nil until the endpoint slice has been read.
func (c *Cache) loadShards() shardsByURL {
	shards, _ := c.shards.Load().(shardsByURL)
	return shards
}

func (c *Cache) syncedShards() []*shard {
	all := slices.Collect(maps.Values(c.loadShards()))
	return slices.DeleteFunc(all, func(s *shard) bool { return !s.synced.Load() })
}

// HasSynced reports whether the cache holds all that an endpoint serves. Only then does a missing object mean anything.
func (c *Cache) HasSynced(endpoint string) bool {
	return c.shardSatisfies(endpoint, func(s *shard) bool { return s.synced.Load() })
}

// shardSatisfies is false until the endpoint slice has been read, and true for an endpoint that is not in it.
func (c *Cache) shardSatisfies(endpoint string, test func(*shard) bool) bool {
	shards := c.loadShards()
	return shards != nil && (shards[endpoint] == nil || test(shards[endpoint]))
}

// CheckSynced returns an error that names a shard that has not synced, if there is one. It skips a shard with no
// APIBinding: kcp v0.26 publishes the endpoint at once, but serves the export's kinds only after the first binding.
func (c *Cache) CheckSynced() error {
	shards := c.loadShards()
	if shards == nil {
		return errors.New("the export's endpoint slice has not been read yet")
	}
	for url, s := range shards {
		if s.synced.Load() {
			continue
		}
		if !s.bindings.hasSynced() || len(s.bindings.list("")) > 0 {
			return fmt.Errorf("the objects at %s have not been listed yet", url)
		}
	}
	return nil
}
