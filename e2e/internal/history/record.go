package history

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// Namespace must exist, and only the Recorder's clients may use it.
const Namespace = "history"

const (
	keys, writersPerRoute    = 4, 2
	interval, requestTimeout = 50 * time.Millisecond, 30 * time.Second
	// lag is how long the slow watcher stays away after each of its connections, so that it resumes from the past.
	lag = 3 * time.Second
)

// Recorder runs clients, and records what they see.
type Recorder struct {
	routes  []rest.Interface
	started time.Time
	values  atomic.Int64
	// acknowledged counts writes.
	acknowledged atomic.Int64
	watchers     []watcher

	stopWriters, stopWatchers context.CancelFunc
	writers, watching         sync.WaitGroup
	// paused is held for reading by each request, and by a watch until it has started.
	paused sync.RWMutex

	mu      sync.Mutex
	history History
}

// watcher is one watching client's view of the keys.
type watcher struct {
	values atomic.Pointer[map[string]string]
	events atomic.Int64
}

// hasConverged reports whether the watcher's view equals values. It is false if the view has come only from lists.
func (w *watcher) hasConverged(values map[string]string) bool {
	return w.events.Load() > 0 && maps.Equal(*w.values.Load(), values)
}

// Record starts writers and two watchers on each route. The routes are clients of one cluster's core API group.
func Record(ctx context.Context, seed uint64, routes ...rest.Interface) *Recorder {
	r := &Recorder{routes: routes, started: time.Now(), watchers: make([]watcher, 2*len(routes))}
	writing, stopWriters := context.WithCancel(ctx)
	watching, stopWatchers := context.WithCancel(ctx)
	r.stopWriters, r.stopWatchers = stopWriters, stopWatchers
	for n := range writersPerRoute * len(routes) {
		c, random := client{r, routes[n%len(routes)], n}, rand.New(rand.NewPCG(seed, uint64(n)))
		r.writers.Go(func() { wait.UntilWithContext(writing, func(context.Context) { c.step(ctx, random) }, interval) })
	}
	for n := range r.watchers {
		c := client{r, routes[n%len(routes)], n}
		r.watching.Go(func() {
			wait.UntilWithContext(watching, func(ctx context.Context) {
				c.listAndWatch(ctx, n >= len(routes))
			}, interval)
		})
	}
	return r
}

// Acknowledged returns the number of acknowledged writes.
func (r *Recorder) Acknowledged() int64 { return r.acknowledged.Load() }

// Pause returns when the clients' requests have ended. They send no other until resume is called, but their open
// watches go on.
func (r *Recorder) Pause() (resume func()) {
	r.paused.Lock()
	return r.paused.Unlock
}

// Stop fails unless the cluster answers, and every watcher catches up, before ctx ends. It returns the History even
// then.
func (r *Recorder) Stop(ctx context.Context) (*History, error) {
	r.stopWriters()
	r.writers.Wait()
	var last Read
	err := wait.PollUntilContextCancel(ctx, interval, true, func(ctx context.Context) (answered bool, _ error) {
		last, answered = client{r, r.routes[0], 0}.list(ctx)
		return answered, nil
	})
	for n := range r.watchers {
		w := &r.watchers[n]
		converged := func(context.Context) (bool, error) { return w.hasConverged(last.Values), nil }
		if wait.PollUntilContextCancel(ctx, interval, true, converged) != nil {
			err = errors.Join(err, fmt.Errorf("%w: watcher %d has had %d events, and stays at %v, not %v", ErrWatch, n,
				w.events.Load(), w.values.Load(), last.Values))
		}
	}
	r.stopWatchers()
	r.watching.Wait()
	r.history.Last = last
	return &r.history, err
}

func (r *Recorder) record(add func(*History)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	add(&r.history)
}

type client struct {
	*Recorder
	api rest.Interface
	n   int
}

func keyName(n int) string { return fmt.Sprint("key-", n) }

func revisionOf(version string) int64 {
	revision, _ := strconv.ParseInt(version, 10, 64) // kine's are numbers
	return revision
}

// send makes no retry, because each attempt would be an operation of its own.
func (c client) send(ctx context.Context, request *rest.Request) (rest.Result, Span) {
	c.paused.RLock()
	defer c.paused.RUnlock()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	began := time.Since(c.started)
	result := request.Namespace(Namespace).Resource("configmaps").MaxRetries(0).Do(ctx)
	return result, Span{c.n, began, time.Since(c.started)}
}

// isAbout reports whether an error is the apiserver's response about the key, and not that of a proxy in between.
func isAbout(key string, err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == key &&
		!apierrors.IsUnexpectedServerError(err)
}

func (c client) list(ctx context.Context) (_ Read, answered bool) {
	var all corev1.ConfigMapList
	result, span := c.send(ctx, c.api.Get().Param("labelSelector", Namespace))
	if result.Into(&all) != nil {
		return Read{}, false
	}
	read := Read{span, map[string]string{}, revisionOf(all.ResourceVersion)}
	for n := range keys {
		read.Values[keyName(n)] = Absent
	}
	for _, item := range all.Items {
		read.Values[item.Name] = item.Data["to"]
	}
	c.record(func(h *History) { h.Reads = append(h.Reads, read) })
	return read, true
}

// step lists, or reads a key and then changes it.
func (c client) step(ctx context.Context, random *rand.Rand) {
	key, choice := keyName(random.IntN(keys)), random.IntN(10)
	if choice == 0 {
		c.list(ctx)
		return
	}
	var found corev1.ConfigMap
	result, span := c.send(ctx, c.api.Get().Name(key))
	if err := result.Into(&found); err != nil && (!apierrors.IsNotFound(err) || !isAbout(key, err)) {
		return
	}
	c.record(func(h *History) {
		h.Reads = append(h.Reads, Read{Span: span, Values: map[string]string{key: found.Data["to"]}})
	})

	write := Write{Change: Change{Key: key, From: found.Data["to"], To: fmt.Sprint(c.values.Add(1))}}
	next := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: key, ResourceVersion: found.ResourceVersion,
			Labels: map[string]string{Namespace: ""}},
		Data: map[string]string{"from": write.From, "to": write.To},
	}
	var request *rest.Request
	switch {
	case write.From == Absent:
		request = c.api.Post().Body(next)
	case choice == 1:
		write.To = Absent
		preconditions := &metav1.Preconditions{ResourceVersion: &found.ResourceVersion}
		request = c.api.Delete().Name(key).Body(&metav1.DeleteOptions{Preconditions: preconditions})
	default:
		request = c.api.Put().Name(key).Body(next)
	}
	result, write.Span = c.send(ctx, request)
	switch err := result.Error(); {
	case err == nil:
		var written corev1.ConfigMap
		write.Outcome = Acknowledged
		if write.To != Absent && result.Into(&written) == nil {
			write.Revision = revisionOf(written.ResourceVersion)
		}
		c.acknowledged.Add(1)
	case isAbout(key, err) && (apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) ||
		apierrors.IsNotFound(err)):
		write.Outcome = Refused
	default:
		write.Outcome = Unknown
	}
	c.record(func(h *History) { h.Writes = append(h.Writes, write) })
}

// listAndWatch lists, and then watches until a 410. After any other end, it resumes from its last revision.
func (c client) listAndWatch(ctx context.Context, slow bool) {
	from, answered := c.list(ctx)
	if !answered {
		return
	}
	seen := Watch{From: from, Until: from.Revision}
	c.watchers[c.n].values.Store(&from.Values)
	defer c.record(func(h *History) { h.Watches = append(h.Watches, seen) })
	for ctx.Err() == nil {
		request, pause := c.api.Get().Namespace(Namespace).Resource("configmaps").MaxRetries(0), interval
		if slow {
			request, pause = request.Param("timeoutSeconds", "2"), lag
		}
		c.paused.RLock()
		events, err := request.Param("watch", "true").Param("allowWatchBookmarks", "true").
			Param("labelSelector", Namespace).Param("resourceVersion", fmt.Sprint(seen.Until)).Watch(ctx)
		c.paused.RUnlock()
		if err == nil {
			err = c.receive(events, &seen)
		}
		if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

func (c client) receive(events watch.Interface, seen *Watch) error {
	defer events.Stop()
	for event := range events.ResultChan() {
		object, ok := event.Object.(*corev1.ConfigMap)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		change := Change{object.Name, object.Data["from"], object.Data["to"], revisionOf(object.ResourceVersion)}
		if event.Type == watch.Deleted {
			change.From, change.To = change.To, Absent
		}
		if event.Type != watch.Bookmark {
			w := &c.watchers[c.n]
			values := maps.Clone(*w.values.Load())
			seen.Events = append(seen.Events, change)
			values[change.Key] = change.To
			w.values.Store(&values)
			w.events.Add(1)
		}
		seen.Until = change.Revision
	}
	return nil
}
