package policies

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

const (
	// verifyRetryDelay is the delay before a failed verification is retried, unless the workspace's path or its
	// accepted permission claims change.
	verifyRetryDelay = 15 * time.Second
	// maxBackgroundVerifications limits concurrent verifications. When the first Policy is created, every workspace has
	// to be verified.
	maxBackgroundVerifications = 8
	// pathRetention is how long a verified path is kept after its workspace was last seen to be bound.
	pathRetention = 24 * time.Hour
)

// pathCache holds each workspace's path, and verifies it once.
type pathCache struct {
	kcp *kcpwatch.Watcher
	dir state.Dir
	// shared is nil on a single host. It keeps a tenant from having another path verified on another host.
	shared hosts.Records[string]
	// background is a semaphore for the verifications that no caller waits for.
	background chan struct{}

	mu      sync.Mutex
	entries map[logicalcluster.Name]*pathEntry
}

type pathEntry struct {
	// verified is the workspace's path. It never changes once it is set.
	verified string
	// err is why the last verification failed. attempt identifies its input, and attemptedAt is when it ended.
	err         error
	attempt     string
	attemptedAt time.Time
	// verifying is closed when the verification that is under way ends. It is nil if there is none.
	verifying chan struct{}
	// lastBound is when the workspace was last seen to be bound.
	lastBound time.Time
}

func newPathCache(kcp *kcpwatch.Watcher, registry hosts.Registry, dir state.Dir) *pathCache {
	c := &pathCache{
		kcp: kcp, dir: dir, background: make(chan struct{}, maxBackgroundVerifications),
		entries: map[logicalcluster.Name]*pathEntry{},
	}
	c.shared = hosts.SharedRecords[string](registry, "path", func(name string) {
		workspace := logicalcluster.Name(name)
		c.get(workspace) // this loads its entry, so that it is pruned one day
		kcp.EnqueueWorkspace(workspace)
	})
	return c
}

func (c *pathCache) file(workspace logicalcluster.Name) string {
	return c.dir.Path("paths", workspace.String()+".json")
}

// loadEntry returns a workspace's entry, which it fills from the disk or from the shared record. The caller holds mu.
func (c *pathCache) loadEntry(workspace logicalcluster.Name) *pathEntry {
	e := c.entries[workspace]
	if e == nil {
		e = &pathEntry{lastBound: time.Now()}
		e.verified, _ = state.ReadOrZero[string](c.file(workspace)) // without the file, the path is verified again
		c.entries[workspace] = e
	}
	if e.verified == "" && c.shared != nil {
		if path, _ := c.shared.Get(workspace.String()); path != nil {
			e.verified, e.err = *path, nil
		}
	}
	return e
}

// get returns a workspace's verified path, or else the path that it claims, or "".
func (c *pathCache) get(workspace logicalcluster.Name) (path string, verified bool) {
	c.mu.Lock()
	path = c.loadEntry(workspace).verified
	c.mu.Unlock()
	if path != "" {
		return path, true
	}
	return cmp.Or(c.kcp.Cache.Workspace(workspace), &kcpwatch.Workspace{}).Path, false
}

// startVerification starts a verification if one is due. It returns the last verification's error and, while one is
// under way, a channel that is closed at its end. An urgent one does not queue behind the others.
func (c *pathCache) startVerification(workspace logicalcluster.Name, urgent bool) (done <-chan struct{}, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.loadEntry(workspace)
	if e.verified != "" || e.verifying != nil {
		return e.verifying, e.err
	}
	w := c.kcp.Cache.Workspace(workspace)
	if w == nil {
		return nil, errors.New("the workspace is not bound")
	}
	attempt := fmt.Sprint(w.Path, w.Accepted)
	if attempt == e.attempt && time.Since(e.attemptedAt) < verifyRetryDelay {
		return nil, e.err
	}

	e.attempt, e.verifying = attempt, make(chan struct{})
	go func() {
		if !urgent {
			c.background <- struct{}{}
			defer func() { <-c.background }()
		}
		c.finishVerification(workspace, e, w.Path, verifyPath(c.kcp, workspace, w))
	}()
	return e.verifying, e.err
}

// finishVerification records a verification's result, and requeues the workspace unless it has failed as before.
func (c *pathCache) finishVerification(workspace logicalcluster.Name, e *pathEntry, path string, err error) {
	if err == nil {
		if err := state.Write(c.file(workspace), &path); err != nil {
			slog.Warn("save a workspace's path", "workspace", path, "error", err)
		}
	} else {
		err = fmt.Errorf("cannot tell which of the operator's Policies apply: %w", err)
	}

	c.mu.Lock()
	changed := err == nil || fmt.Sprint(err) != fmt.Sprint(e.err)
	e.err, e.attemptedAt = err, time.Now()
	if err == nil || e.verified != "" { // another host may have verified it meanwhile
		e.verified, e.err = cmp.Or(e.verified, path), nil
	}
	close(e.verifying)
	e.verifying = nil
	c.mu.Unlock()
	if changed {
		c.kcp.EnqueueWorkspace(workspace)
	}
}

// awaitVerification returns nil only for a workspace whose path has been verified.
func (c *pathCache) awaitVerification(ctx context.Context, workspace logicalcluster.Name) error {
	done, err := c.startVerification(workspace, true)
	if done == nil {
		return err
	}
	select {
	case <-ctx.Done():
		return errors.New("the workspace's path is still being verified")
	case <-done:
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.loadEntry(workspace).err
}

// shareAndPrune shares the paths that this host has verified, and forgets the workspaces that have long been unbound.
func (c *pathCache) shareAndPrune() {
	unshared := map[string]string{}
	var expired []logicalcluster.Name
	c.mu.Lock()
	for workspace, e := range c.entries {
		needsSharing := c.shared != nil && e.verified != "" && !c.shared.Has(workspace.String())
		switch age := time.Since(e.lastBound); {
		case !needsSharing && age < pathRetention/2:
		case c.kcp.Cache.Workspace(workspace) != nil:
			e.lastBound = time.Now()
			if needsSharing {
				unshared[workspace.String()] = e.verified
			}
		case age > pathRetention && e.verifying == nil:
			expired = append(expired, workspace)
			delete(c.entries, workspace)
		}
	}
	c.mu.Unlock()

	for name, path := range unshared {
		if c.shared.Put(name, &path, "") != nil {
			return // the next call tries again
		}
	}
	// A record that cannot be removed does no harm.
	for _, workspace := range expired {
		_ = os.Remove(c.file(workspace))
		if c.shared != nil {
			_ = c.shared.Delete(workspace.String())
		}
	}
}
