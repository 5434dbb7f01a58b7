package stack

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Load is a set of clients that each increment a counter in a ConfigMap and read it back, with no retries. Any failed
// request or stale read fails the test.
type Load struct {
	requests   atomic.Int64
	maxLatency atomic.Int64
	// acknowledged holds each client's last count.
	acknowledged []atomic.Int64

	client *kubernetes.Clientset
	// startVersion is the resourceVersion at which all counters were zero.
	startVersion string
	stop         chan struct{}
	running      sync.WaitGroup
}

const loadNamespace = "default"

func counter(client int, count int64) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("counter-", client)},
		Data: map[string]string{"client": strconv.Itoa(client), "count": fmt.Sprint(count)}}
}

func countOf(c *corev1.ConfigMap) (client int, count int64, ok bool) {
	client, err := strconv.Atoi(c.Data["client"])
	count, _ = strconv.ParseInt(c.Data["count"], 10, 64)
	return client, count, err == nil
}

// StartLoad assigns the logins to the clients in turn. The clients pause between iterations, so that a slot can boot.
func StartLoad(t *testing.T, clients int, pause time.Duration, logins ...Login) *Load {
	t.Helper()
	l := &Load{acknowledged: make([]atomic.Int64, clients), client: logins[0].Client(t), stop: make(chan struct{})}
	for n := range clients {
		created, err := l.client.CoreV1().ConfigMaps(loadNamespace).
			Create(t.Context(), counter(n, 0), metav1.CreateOptions{})
		require.NoError(t, err)
		l.startVersion = created.ResourceVersion
	}
	for n := range clients {
		api := logins[n%len(logins)].Client(t).CoreV1().RESTClient()
		l.running.Go(func() {
			for count := int64(1); ; count++ {
				if err := l.iterate(t.Context(), api, n, count); err != nil {
					if t.Context().Err() == nil {
						t.Errorf("client %d, iteration %d: %v", n, count, err)
					}
					return
				}
				select {
				case <-l.stop:
					return
				case <-time.After(pause):
				}
			}
		})
	}
	t.Cleanup(l.running.Wait)
	return l
}

func (l *Load) iterate(ctx context.Context, api rest.Interface, n int, count int64) error {
	send := func(r *rest.Request, of int) (*corev1.ConfigMap, error) {
		var response corev1.ConfigMap
		start := time.Now()
		err := r.Namespace(loadNamespace).Resource("configmaps").Name(counter(of, 0).Name).MaxRetries(0).Do(ctx).
			Into(&response)
		l.recordRequest(time.Since(start))
		return &response, err
	}
	if _, err := send(api.Put().Body(counter(n, count)), n); err != nil {
		return err
	}
	l.acknowledged[n].Store(count)
	// Each client also reads a neighbour's counter, whose writes may have gone to the other slot.
	for _, of := range []int{n, (n + 1) % len(l.acknowledged)} {
		least := l.acknowledged[of].Load()
		read, err := send(api.Get(), of)
		if _, got, _ := countOf(read); err == nil && got < least {
			err = fmt.Errorf("a stale read of client %d: %d, after %d was acknowledged", of, got, least)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *Load) recordRequest(latency time.Duration) {
	l.requests.Add(1)
	for {
		longest := l.maxLatency.Load()
		if int64(latency) <= longest || l.maxLatency.CompareAndSwap(longest, int64(latency)) {
			return
		}
	}
}

// Requests returns the number of requests so far.
func (l *Load) Requests() int { return int(l.requests.Load()) }

// TakeMaxLatency returns how long the slowest request has taken since the last call.
func (l *Load) TakeMaxLatency() time.Duration { return time.Duration(l.maxLatency.Swap(0)) }

// Stop returns when the clients have finished.
func (l *Load) Stop() {
	close(l.stop)
	l.running.Wait()
}

// Watch watches the counters from their start. After a clean end it resumes from the last resourceVersion, as an
// informer does. Any other end, and any missed or repeated count, fails the test. Call the returned function after
// Stop. It waits for the last counts, stops the watch, and returns how often the watch has ended.
func (l *Load) Watch(t *testing.T) (finish func() (ends int)) {
	t.Helper()
	seen := make([]atomic.Int64, len(l.acknowledged))
	var ended atomic.Int64
	done := make(chan struct{})
	ctx, stop := context.WithCancel(t.Context())
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for version := l.startVersion; ctx.Err() == nil; ended.Add(1) {
			events, err := l.client.CoreV1().ConfigMaps(loadNamespace).
				Watch(ctx, metav1.ListOptions{ResourceVersion: version, AllowWatchBookmarks: true})
			if err == nil {
				version, err = checkEvents(events, version, seen)
			}
			if err != nil && ctx.Err() == nil {
				t.Errorf("the watch from %s: %v", version, err)
				return
			}
		}
	}()
	return func() int {
		defer stop()
		for n := range seen {
			Eventually(t, "the watch to catch up", func() error {
				return Expect(t.Failed() || seen[n].Load() == l.acknowledged[n].Load(), "client %d is at %d", n,
					seen[n].Load())
			})
		}
		return int(ended.Load())
	}
}

func checkEvents(events watch.Interface, version string, seen []atomic.Int64) (string, error) {
	defer events.Stop()
	for event := range events.ResultChan() {
		changed, ok := event.Object.(*corev1.ConfigMap)
		if !ok {
			return version, fmt.Errorf("it sent %v", event.Object)
		}
		version = changed.ResourceVersion
		if n, count, ok := countOf(changed); ok {
			if before := seen[n].Swap(count); count != before+1 {
				return version, fmt.Errorf("client %d's count went from %d to %d", n, before, count)
			}
		}
	}
	return version, nil
}
