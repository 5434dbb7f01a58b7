//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/e2e/internal/stack"
)

// writers create ConfigMaps, and record each one that the cluster acknowledges. Failed writes are ignored.
type writers struct {
	login stack.Login
	stop  func()

	mu    sync.Mutex
	names sets.Set[string]
}

func startWriters(t *testing.T, login stack.Login, prefix string) *writers {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*stack.Timeout)
	var running sync.WaitGroup
	w := &writers{login: login, names: sets.New[string](), stop: func() { cancel(); running.Wait() }}
	t.Cleanup(w.stop)

	configMaps := login.Client(t).CoreV1().ConfigMaps("default")
	for writer := range 4 {
		running.Go(func() {
			ticker := time.NewTicker(50 * time.Millisecond)
			defer ticker.Stop()
			for i := 0; ctx.Err() == nil; i++ {
				object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%d-%d", prefix, writer,
					i)}}
				if _, err := configMaps.Create(ctx, object, metav1.CreateOptions{}); err == nil {
					w.mu.Lock()
					w.names.Insert(object.Name)
					w.mu.Unlock()
				}
				<-ticker.C
			}
		})
	}
	return w
}

// acknowledged returns the names of the ConfigMaps that have been acknowledged so far.
func (w *writers) acknowledged() sets.Set[string] {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.names.Clone()
}

// waitForMore waits for 50 more acknowledged writes.
func (w *writers) waitForMore(t *testing.T) {
	t.Helper()
	goal := w.acknowledged().Len() + 50
	stack.Eventually(t, "more writes", func() error {
		count := w.acknowledged().Len()
		return stack.Expect(count >= goal, "there are %d of %d", count, goal)
	})
}

// stopAndVerify checks that the cluster has every acknowledged write.
func (w *writers) stopAndVerify(t *testing.T) {
	t.Helper()
	w.stop()
	stored, _ := listConfigMaps(t, w.login)
	require.Empty(t, w.acknowledged().Difference(stored), "acknowledged writes are lost")
}
