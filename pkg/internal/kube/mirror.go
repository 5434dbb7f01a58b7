package kube

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
)

// Mirror is a cache of one kind that is fresh enough to decide by. Unlike an informer's, it has its own writes
// at once, is never filled from a server's cache, and can be brought up to date on demand. Its objects may not be changed.
type Mirror[T any] struct {
	client  Client[T]
	changed func(old, now *T)
	filled  chan struct{}
	fill    func()

	mu      sync.RWMutex
	objects map[string]*T
	// versions also has those that have been deleted, until the watch has seen that.
	versions map[string]int64
	// seen is the version up to which all is known.
	seen int64
}

// NewMirror returns one that calls changed for what others do, and perhaps for its own writes. Either object may be nil.
func NewMirror[T any](client Client[T], changed func(old, now *T)) *Mirror[T] {
	m := &Mirror[T]{client: client, changed: changed, filled: make(chan struct{}), objects: map[string]*T{}, versions: map[string]int64{}}
	m.fill = sync.OnceFunc(func() { close(m.filled) })
	return m
}

func versionOf(obj interface{ GetResourceVersion() string }) int64 {
	version, _ := strconv.ParseInt(obj.GetResourceVersion(), 10, 64) // kcp's are etcd's revisions
	return version
}

// Filled is closed after the first list.
func (m *Mirror[T]) Filled() <-chan struct{} { return m.filled }

// Get returns nil for an object that is not there.
func (m *Mirror[T]) Get(name string) *T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.objects[name]
}

// All returns them in no order.
func (m *Mirror[T]) All() []*T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.objects))
}

// Run keeps the Mirror up to date until ctx ends. It rides out every failure.
func (m *Mirror[T]) Run(ctx context.Context) {
	for ctx.Err() == nil {
		pause := rewatchPause
		if err := m.follow(ctx); apierrors.IsForbidden(err) {
			pause = 8 * rewatchPause
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

func (m *Mirror[T]) follow(ctx context.Context) error {
	version, err := m.list(ctx)
	if err != nil {
		return err
	}
	changes, err := m.client.raw.Watch(ctx, metav1.ListOptions{ResourceVersion: version})
	if err != nil {
		return err
	}
	defer changes.Stop()
	for event := range changes.ResultChan() {
		u, _ := event.Object.(*unstructured.Unstructured)
		if event.Type == watch.Error || u == nil {
			break
		}
		var now *T
		if event.Type != watch.Deleted {
			now, _ = m.client.kind.Decode(u, nil) // the schema lets nothing else through
		}
		m.mu.Lock()
		old, isNews := m.set(u.GetName(), versionOf(u), now)
		m.seen = max(m.seen, versionOf(u))
		if isNews && now == nil {
			delete(m.versions, u.GetName())
		}
		m.mu.Unlock()
		if isNews && old != now {
			m.changed(old, now)
		}
	}
	return nil
}

// Refresh returns when the Mirror is as new as the server was at its call.
func (m *Mirror[T]) Refresh(ctx context.Context) error {
	_, err := m.list(ctx)
	return err
}

func (m *Mirror[T]) list(ctx context.Context) (version string, err error) {
	m.mu.RLock()
	before := m.seen
	m.mu.RUnlock()
	list, err := m.client.raw.List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	var changes [][2]*T
	m.mu.Lock()
	if versionOf(list) < before { // the server has gone back to a backup
		m.seen = 0
		clear(m.versions)
	}
	absent := maps.Clone(m.objects)
	for i := range list.Items {
		u := &list.Items[i]
		now, _ := m.client.kind.Decode(u, nil) // the schema lets nothing else through
		if old, isNews := m.set(u.GetName(), versionOf(u), now); isNews {
			changes = append(changes, [2]*T{old, now})
		}
		delete(absent, u.GetName())
	}
	for name, old := range absent {
		if m.versions[name] <= versionOf(list) {
			delete(m.objects, name)
			delete(m.versions, name)
			changes = append(changes, [2]*T{old, nil})
		}
	}
	m.seen = max(m.seen, versionOf(list))
	m.mu.Unlock()
	for _, change := range changes {
		m.changed(change[0], change[1])
	}
	m.fill()
	return list.GetResourceVersion(), nil
}

// set stores an object, or with nil its deletion, unless that version or a later one is known. The caller holds mu.
func (m *Mirror[T]) set(name string, version int64, now *T) (old *T, isNews bool) {
	old = m.objects[name]
	if version <= max(m.versions[name], m.seen) {
		return old, false
	}
	m.versions[name] = version
	if now == nil {
		delete(m.objects, name)
	} else {
		m.objects[name] = now
	}
	return old, true
}

func metaOf[T any](obj *T) metav1.Object { return any(obj).(metav1.Object) }

// Wrote takes the result of a write, and returns it.
func (m *Mirror[T]) Wrote(obj *T, err error) (*T, error) {
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.set(metaOf(obj).GetName(), versionOf(metaOf(obj)), obj)
	}
	return obj, err
}

// Delete deletes an object, unless that has changed. One that is not there is no failure.
func (m *Mirror[T]) Delete(ctx context.Context, obj *T) error {
	if err := m.client.DeleteUnchanged(ctx, metaOf(obj)); err != nil && !IsObjectNotFound(err, metaOf(obj).GetName()) {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if name := metaOf(obj).GetName(); m.versions[name] <= versionOf(metaOf(obj)) {
		delete(m.objects, name)
	}
	return nil
}
