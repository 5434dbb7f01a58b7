package bridge

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

// idleTimeout is how long ESO keeps running with no demand, so that a delete and an apply cost only one start.
const idleTimeout = 30 * time.Second

// demand tracks what needs ESO to run: objects of its kinds, and calls to its webhook.
type demand struct {
	needed *latest.Value[bool]

	mu      sync.Mutex
	objects sets.Set[string]
	calls   int
}

func newDemand() *demand { return &demand{needed: latest.New(false), objects: sets.New[string]()} }

// update calls change under the lock, and then brings needed up to date.
func (d *demand) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	needed := len(d.objects) > 0 || d.calls > 0
	if d.needed.Load() != needed {
		d.needed.Set(needed)
	}
}

func (d *demand) setObject(key string, exists bool) {
	d.update(func() {
		if exists {
			d.objects.Insert(key)
		} else {
			d.objects.Delete(key)
		}
	})
}

func (d *demand) forgetObjects() { d.update(func() { clear(d.objects) }) }

func (d *demand) addCalls(delta int) { d.update(func() { d.calls += delta }) }

// awaitNeeded returns true when there is demand, and false if ctx ends first.
func (d *demand) awaitNeeded(ctx context.Context) bool {
	_, _ = d.needed.Await(ctx, func(needed bool) bool { return needed })
	return ctx.Err() == nil
}

// awaitIdle returns when there has been no demand for idleTimeout, or when ctx ends.
func (d *demand) awaitIdle(ctx context.Context) {
	for {
		needed, changed := d.needed.Get()
		var idle <-chan time.Time
		if !needed {
			idle = time.After(idleTimeout)
		}
		select {
		case <-changed:
		case <-idle:
			return
		case <-ctx.Done():
			return
		}
	}
}
