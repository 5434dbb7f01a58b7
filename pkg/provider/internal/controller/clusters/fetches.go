package clusters

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// fetches reads and checks snapshots beside the passes, which a slow store must not hold. The zero value is ready.
type fetches struct {
	mu      sync.Mutex
	byKey   map[kcpwatch.Key]*fetch
	running sync.WaitGroup
}

// fetch reads one snapshot for one request, and tries until it has succeeded.
type fetch struct {
	request string
	cancel  context.CancelFunc
	// checked waits for a pass, and err is why the last try failed.
	checked *snapshots.Checked
	err     error
	// again has it start over, after a pass has failed with what it got.
	again chan error
}

// poll starts or follows the fetch of a snapshot. While the first try is under way, both results are nil. The caller closes
// the snapshot, and then calls drop, or retry if it could not be loaded.
func (p *pass) poll(record *state.Snapshot, request string) (*snapshots.Checked, error) {
	fs := &p.fetches
	request += "/" + string(p.object.UID) + "/" + string(record.ID)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f := fs.byKey[p.key]; f != nil && f.request == request {
		checked := f.checked
		f.checked = nil
		if checked != nil {
			return checked, nil
		}
		return nil, f.err
	}
	fs.dropLocked(p.key)
	ctx, cancel := context.WithCancel(context.Background())
	f := &fetch{request: request, cancel: cancel, again: make(chan error, 1)}
	if fs.byKey == nil {
		fs.byKey = map[kcpwatch.Key]*fetch{}
	}
	fs.byKey[p.key] = f
	c, key := p.Controller, p.key
	fs.running.Go(func() { c.fetch(ctx, key, f, record) })
	return nil, nil
}

func (c *Controller) fetch(ctx context.Context, key kcpwatch.Key, f *fetch, record *state.Snapshot) {
	tell := func(checked *snapshots.Checked, err error) {
		c.fetches.mu.Lock()
		defer c.fetches.mu.Unlock()
		if ctx.Err() == nil {
			f.checked, f.err = checked, err
			c.queue.Add(key)
		} else if checked != nil {
			checked.Close()
		}
	}
	for pauses := (backoff.Backoff{Max: time.Minute}); ctx.Err() == nil; {
		checked, err := c.config.Snapshots.Fetch(ctx, record)
		tell(checked, err)
		if err == nil {
			select {
			case <-ctx.Done():
			case err = <-f.again:
			}
		}
		if ctx.Err() != nil {
			return
		}
		slog.Error("use a snapshot", c.config.KCP.LogAttr(key), "id", record.ID, "error", err)
		select {
		case <-ctx.Done():
		case <-time.After(max(pauses.After(0), leastPause)):
		}
	}
}

// leastPause lets a cluster serve between two tries, each of which may stop it.
const leastPause = 15 * time.Second

// retry is for a snapshot that could not be loaded. poll returns that error until the next try.
func (fs *fetches) retry(key kcpwatch.Key, err error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f := fs.byKey[key]; f != nil {
		f.err = err
		f.again <- err
	}
}

func (fs *fetches) drop(key kcpwatch.Key) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.dropLocked(key)
}

func (fs *fetches) dropLocked(key kcpwatch.Key) {
	if f := fs.byKey[key]; f != nil {
		f.cancel()
		if f.checked != nil {
			f.checked.Close()
		}
		delete(fs.byKey, key)
	}
}

func (fs *fetches) close() {
	defer fs.running.Wait()
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for key := range fs.byKey {
		fs.dropLocked(key)
	}
}
