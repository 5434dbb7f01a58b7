package kube

import (
	"context"
	"log/slog"
	"reflect"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/pkg/internal/process/backoff"
)

// Cache holds the objects of one kind, and is fresh enough for a controller to decide by. Unlike an informer's cache,
// it sees its own writes at once, is never filled from the server's watch cache, and can be refreshed on demand.
// Callers must not modify its objects.
//
// A list replaces everything that was known before the list began, whatever the resource versions say: on a server that
// was restored from a backup, versions go back, jump ahead or repeat. Versions are compared only between a list and
// what the Cache learned while that list was in flight.
type Cache[T any] struct {
	client     Client[T]
	onChange   func(old, now *T)
	synced     chan struct{}
	markSynced func()

	mu      sync.RWMutex
	entries map[string]cacheEntry[T]
	// lastSync is the resource version up to which every change is known.
	lastSync observation
	// clock is a logical clock, which counts observations.
	clock uint64
}

// observation is a resource version, and the Cache's clock when it learned of that version.
type observation struct {
	version int64
	clock   uint64
}

type cacheEntry[T any] struct {
	observation
	// object is nil in a tombstone, which lasts from a Delete until the watch or a list confirms the deletion.
	object *T
}

// delta is one change of an object. If both pointers are the same, nothing has changed.
type delta[T any] struct{ old, now *T }

// NewCache returns an empty Cache. It calls onChange for every change that another writer makes, and may call it for
// its own writes too. old is nil for a new object, and now is nil for a deleted one.
func NewCache[T any](client Client[T], onChange func(old, now *T)) *Cache[T] {
	synced := make(chan struct{})
	return &Cache[T]{
		client:     client,
		onChange:   onChange,
		synced:     synced,
		markSynced: sync.OnceFunc(func() { close(synced) }),
		entries:    map[string]cacheEntry[T]{},
	}
}

// Synced returns a channel that is closed after the first list.
func (c *Cache[T]) Synced() <-chan struct{} { return c.synced }

// Get returns the named object, or nil if there is none.
func (c *Cache[T]) Get(name string) *T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[name].object
}

// List returns all objects, in no particular order.
func (c *Cache[T]) List() []*T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var objects []*T
	for _, entry := range c.entries {
		if entry.object != nil {
			objects = append(objects, entry.object)
		}
	}
	return objects
}

// Assume stores the result of a successful write, so that the writer reads it back before the watch delivers it. It
// returns its arguments, so that it can wrap a call of Create, Update or Patch.
func (c *Cache[T]) Assume(obj *T, err error) (*T, error) {
	if err != nil {
		return obj, err
	}
	name, version := MetaOf(obj).GetName(), versionOf(MetaOf(obj))

	c.mu.Lock()
	defer c.mu.Unlock()
	if version > max(c.entries[name].version, c.lastSync.version) {
		c.entries[name] = cacheEntry[T]{c.observe(version), obj}
	}
	return obj, nil
}

// Delete deletes an object from the server and from the Cache, unless the object has changed since it was read. It
// succeeds if the object is already gone.
func (c *Cache[T]) Delete(ctx context.Context, obj *T) error {
	name, version := MetaOf(obj).GetName(), versionOf(MetaOf(obj))
	if err := c.client.DeleteUnchanged(ctx, MetaOf(obj)); err != nil && !IsObjectNotFound(err, name) {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if entry, found := c.entries[name]; found && entry.version <= version {
		c.entries[name] = cacheEntry[T]{observation: c.observe(version)}
	}
	return nil
}

// Refresh returns when the Cache is at least as new as the server was at the time of the call.
func (c *Cache[T]) Refresh(ctx context.Context) error {
	_, err := c.relist(ctx)
	return err
}

// Run keeps the Cache up to date until ctx ends. It retries after every failure, and logs the first of each outage.
func (c *Cache[T]) Run(ctx context.Context) {
	failing := false
	for ctx.Err() == nil {
		progressed, err := c.listAndWatch(ctx)
		newOutage := err != nil && (!failing || progressed)
		if newOutage && ctx.Err() == nil {
			slog.Warn("list and watch failed, so the cache is stale until a retry works",
				"kind", c.client.Kind(), "error", err)
		}
		failing = err != nil

		delay := relistDelay
		if apierrors.IsForbidden(err) {
			delay = forbiddenDelay
		}
		backoff.Sleep(ctx, delay)
	}
}

// listAndWatch returns when the watch ends. progressed is true if the watch delivered any event.
func (c *Cache[T]) listAndWatch(ctx context.Context) (progressed bool, _ error) {
	version, err := c.relist(ctx)
	if err != nil {
		return false, err
	}
	for event, err := range c.client.watch(ctx, metav1.ListOptions{ResourceVersion: version}) {
		if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
			break // This is routine: the server has compacted its history.
		}
		if err != nil {
			return progressed, err
		}
		progressed = true
		c.notify(c.applyEvent(event))
	}
	return progressed, nil
}

// relist replaces the Cache's content with a list, and returns the list's resource version.
func (c *Cache[T]) relist(ctx context.Context) (string, error) {
	c.mu.RLock()
	start := c.clock
	c.mu.RUnlock()

	list, err := c.client.raw.List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	c.notify(c.applyList(list, start)...)
	c.markSynced()
	return list.GetResourceVersion(), nil
}

func (c *Cache[T]) applyEvent(event watchEvent) (change delta[T]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	version := versionOf(event)
	if version <= c.lastSync.version {
		return change
	}
	c.lastSync = c.observe(version)

	entry := c.entries[event.GetName()]
	switch {
	case version <= entry.version:
		return change
	case event.deleted:
		delete(c.entries, event.GetName())
		return delta[T]{old: entry.object}
	}
	return c.store(event.Unstructured)
}

// applyList stores a list, and returns the changes. start is the value of clock when the list was requested.
func (c *Cache[T]) applyList(list *unstructured.UnstructuredList, start uint64) (changes []delta[T]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	learnedMeanwhile := func(known observation, minVersion int64) bool {
		return known.clock > start && known.version >= minVersion
	}
	listVersion := versionOf(list)
	if learnedMeanwhile(c.lastSync, listVersion+1) {
		return nil
	}

	listed := map[string]bool{}
	for _, u := range list.Items {
		listed[u.GetName()] = true
		if !learnedMeanwhile(c.entries[u.GetName()].observation, versionOf(&u)) {
			changes = append(changes, c.store(&u))
		}
	}
	for name, entry := range c.entries {
		if !listed[name] && !learnedMeanwhile(entry.observation, listVersion+1) {
			delete(c.entries, name)
			changes = append(changes, delta[T]{old: entry.object})
		}
	}
	c.lastSync = c.observe(listVersion)
	return changes
}

// store decodes and stores u. If u cannot be decoded, the previous object stays, because its absence would look like a
// deletion. The caller holds mu.
func (c *Cache[T]) store(u *unstructured.Unstructured) delta[T] {
	old := c.entries[u.GetName()]
	now, err := c.client.kind.Decode(u, nil)
	if err != nil && old.version != versionOf(u) {
		slog.Error("ignoring a change that cannot be decoded", "error", err)
	}
	if err != nil || reflect.DeepEqual(old.object, now) {
		now = old.object
	}
	c.entries[u.GetName()] = cacheEntry[T]{c.observe(versionOf(u)), now}
	return delta[T]{old.object, now}
}

// observe advances the clock. The caller holds mu.
func (c *Cache[T]) observe(version int64) observation {
	c.clock++
	return observation{version, c.clock}
}

func (c *Cache[T]) notify(changes ...delta[T]) {
	for _, change := range changes {
		if change.old != change.now {
			c.onChange(change.old, change.now)
		}
	}
}

// versionOf parses a resource version. In kcp, resource versions are etcd's revisions.
func versionOf(obj interface{ GetResourceVersion() string }) int64 {
	version, _ := strconv.ParseInt(obj.GetResourceVersion(), 10, 64)
	return version
}

// MetaOf returns the metadata of a Kubernetes object. It panics if T is any other type.
func MetaOf[T any](obj *T) metav1.Object { return any(obj).(metav1.Object) }
