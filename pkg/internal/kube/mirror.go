package kube

import (
	"context"
	"log/slog"
	"reflect"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
)

// Cache is a cache of one kind that is fresh enough to decide by. Unlike an informer's, it has its own writes
// at once, is never filled from a server's cache, and can be brought up to date on demand. Its objects may not be changed.
//
// A list replaces all that was known before it began, whatever the resource versions say: on a server that was restored from
// a backup, those go back, jump ahead or repeat. They are compared only between a list and what was learned while that
// list was in flight.
type Cache[T any] struct {
	client  Client[T]
	changed func(old, now *T)
	filled  chan struct{}
	fill    func()

	mu      sync.RWMutex
	entries map[string]mirrorEntry[T]
	// synced is the version up to which every change is known.
	synced observation
	// clock counts observations.
	clock uint64
}

// observation is a resource version, and the Mirror's clock when it learned of that.
type observation struct {
	version int64
	clock   uint64
}

type mirrorEntry[T any] struct {
	observation
	// object is nil from a deletion until the watch or a list has confirmed that.
	object *T
}

type mirrorChange[T any] struct{ old, now *T }

// NewCache returns one that calls changed for what others do, and perhaps for its own writes. Either object may be nil.
func NewCache[T any](client Client[T], changed func(old, now *T)) *Cache[T] {
	m := &Cache[T]{client: client, changed: changed, filled: make(chan struct{}), entries: map[string]mirrorEntry[T]{}}
	m.fill = sync.OnceFunc(func() { close(m.filled) })
	return m
}

func versionOf(obj interface{ GetResourceVersion() string }) int64 {
	version, _ := strconv.ParseInt(obj.GetResourceVersion(), 10, 64) // kcp's are etcd's revisions
	return version
}

// Synced is closed after the first list.
func (m *Cache[T]) Synced() <-chan struct{} { return m.filled }

// Get returns nil for an object that is not there.
func (m *Cache[T]) Get(name string) *T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.entries[name].object
}

// List returns them in no order.
func (m *Cache[T]) List() []*T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var objects []*T
	for _, entry := range m.entries {
		if entry.object != nil {
			objects = append(objects, entry.object)
		}
	}
	return objects
}

// Run keeps the Mirror up to date until ctx ends. It retries after every failure, and logs the first of each outage.
func (m *Cache[T]) Run(ctx context.Context) {
	failing := false
	for ctx.Err() == nil {
		events, err := m.listAndWatch(ctx)
		if err != nil && ctx.Err() == nil && (!failing || events > 0) {
			slog.Warn("list and watch failed, so the cache is stale until a retry works", "kind", m.client.Kind(), "error", err)
		}
		failing = err != nil
		pause := rewatchPause
		if apierrors.IsForbidden(err) {
			pause *= 8
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// listAndWatch returns when the watch ends, with the number of changes that it brought.
func (m *Cache[T]) listAndWatch(ctx context.Context) (events int, _ error) {
	version, err := m.list(ctx)
	if err != nil {
		return 0, err
	}
	changes, err := m.client.raw.Watch(ctx, metav1.ListOptions{ResourceVersion: version})
	if err != nil {
		return 0, err
	}
	defer changes.Stop()
	for event := range changes.ResultChan() {
		u, ok := event.Object.(*unstructured.Unstructured)
		if event.Type == watch.Error || !ok {
			err := apierrors.FromObject(event.Object)
			if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
				return events, nil // routine: the server has compacted its history
			}
			return events, err
		}
		events++
		m.notify(m.applyEvent(event.Type, u))
	}
	return events, nil
}

func (m *Cache[T]) applyEvent(eventType watch.EventType, u *unstructured.Unstructured) (change mirrorChange[T]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	name, version := u.GetName(), versionOf(u)
	if version <= m.synced.version {
		return change
	}
	m.synced = m.observe(version)
	switch entry := m.entries[name]; {
	case version <= entry.version:
		return change
	case eventType == watch.Deleted:
		delete(m.entries, name)
		return mirrorChange[T]{old: entry.object}
	}
	return m.store(u)
}

// Refresh returns when the Mirror is as new as the server was at its call.
func (m *Cache[T]) Refresh(ctx context.Context) error {
	_, err := m.list(ctx)
	return err
}

func (m *Cache[T]) list(ctx context.Context) (version string, err error) {
	m.mu.RLock()
	began := m.clock
	m.mu.RUnlock()
	list, err := m.client.raw.List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	m.notify(m.applyList(list, began)...)
	m.fill()
	return list.GetResourceVersion(), nil
}

// applyList takes a list that was asked for when the clock stood at began.
func (m *Cache[T]) applyList(list *unstructured.UnstructuredList, began uint64) (changes []mirrorChange[T]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	learnedMeanwhile := func(known observation, atLeast int64) bool { return known.clock > began && known.version >= atLeast }
	if learnedMeanwhile(m.synced, versionOf(list)+1) {
		return nil
	}
	listed := make(map[string]bool, len(list.Items))
	for i := range list.Items {
		u := &list.Items[i]
		listed[u.GetName()] = true
		if !learnedMeanwhile(m.entries[u.GetName()].observation, versionOf(u)) {
			changes = append(changes, m.store(u))
		}
	}
	for name, entry := range m.entries {
		if !listed[name] && !learnedMeanwhile(entry.observation, versionOf(list)+1) {
			delete(m.entries, name)
			changes = append(changes, mirrorChange[T]{old: entry.object})
		}
	}
	m.synced = m.observe(versionOf(list))
	return changes
}

// store keeps the last object that could be decoded if u cannot be: its absence would pass for a deletion. The caller holds mu.
func (m *Cache[T]) store(u *unstructured.Unstructured) mirrorChange[T] {
	old := m.entries[u.GetName()]
	now, err := m.client.kind.Decode(u, nil)
	if err != nil && old.version != versionOf(u) {
		slog.Error("ignoring a change that cannot be decoded", "error", err)
	}
	if err != nil || reflect.DeepEqual(old.object, now) {
		now = old.object
	}
	m.entries[u.GetName()] = mirrorEntry[T]{m.observe(versionOf(u)), now}
	return mirrorChange[T]{old.object, now}
}

// observe advances the clock. The caller holds mu.
func (m *Cache[T]) observe(version int64) observation {
	m.clock++
	return observation{version, m.clock}
}

func (m *Cache[T]) notify(changes ...mirrorChange[T]) {
	for _, change := range changes {
		if change.old != change.now {
			m.changed(change.old, change.now)
		}
	}
}

func metaOf[T any](obj *T) metav1.Object { return any(obj).(metav1.Object) }

// Assume takes the result of a write, and returns it.
func (m *Cache[T]) Assume(obj *T, err error) (*T, error) {
	if err != nil {
		return obj, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	name, version := metaOf(obj).GetName(), versionOf(metaOf(obj))
	if version > max(m.entries[name].version, m.synced.version) {
		m.entries[name] = mirrorEntry[T]{m.observe(version), obj}
	}
	return obj, nil
}

// Delete deletes an object, unless that has changed. One that is not there is no failure.
func (m *Cache[T]) Delete(ctx context.Context, obj *T) error {
	name, version := metaOf(obj).GetName(), versionOf(metaOf(obj))
	if err := m.client.DeleteUnchanged(ctx, metaOf(obj)); err != nil && !IsObjectNotFound(err, name) {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if entry, found := m.entries[name]; found && entry.version <= version {
		m.entries[name] = mirrorEntry[T]{observation: m.observe(version)}
	}
	return nil
}
