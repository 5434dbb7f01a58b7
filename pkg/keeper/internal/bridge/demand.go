package bridge

import (
	"context"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

// linger is how long ESO runs on with nothing to do, so that a delete and an apply cost one start.
const linger = 30 * time.Second

// demand is what needs ESO: its objects, and calls to its webhook.
type demand struct {
	needed *latest.Value[bool]

	mu      sync.Mutex
	objects map[string]struct{}
	calls   int
}

func newDemand() *demand { return &demand{needed: latest.New(false), objects: map[string]struct{}{}} }

func (d *demand) change(do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	do()
	if was, _ := d.needed.Get(); was != (len(d.objects)+d.calls > 0) {
		d.needed.Set(!was)
	}
}

func (d *demand) object(key string, exists bool) {
	d.change(func() {
		if exists {
			d.objects[key] = struct{}{}
		} else {
			delete(d.objects, key)
		}
	})
}

func (d *demand) forgetObjects() { d.change(func() { clear(d.objects) }) }

func (d *demand) call() (done func()) {
	d.change(func() { d.calls++ })
	return func() { d.change(func() { d.calls-- }) }
}

// await returns false if ctx ends first.
func (d *demand) await(ctx context.Context) bool {
	_, err := d.needed.Await(ctx, func(needed bool) bool { return needed })
	return err == nil && ctx.Err() == nil
}

// awaitNone returns when there has been none for linger, or ctx ends.
func (d *demand) awaitNone(ctx context.Context) {
	for {
		needed, changed := d.needed.Get()
		var quiet <-chan time.Time
		if !needed {
			quiet = time.After(linger)
		}
		select {
		case <-changed:
		case <-quiet:
			return
		case <-ctx.Done():
			return
		}
	}
}
