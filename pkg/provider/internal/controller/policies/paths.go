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
	proofTimeout = 10 * time.Second
	// proofPause is how long a failed proof stands while the workspace claims the same.
	proofPause = 15 * time.Second
	// proofRetention is how long a proved path is kept after its workspace was last seen to be bound.
	proofRetention = 24 * time.Hour
)

// proofs bounds the proofs that run in the background, as for every workspace when the first Policy is made.
var proofs = make(chan struct{}, 8)

// paths knows where workspaces are.
type paths struct {
	kcp *kcpwatch.Watcher
	dir state.Dir
	// shared is nil on a lone host. It keeps a tenant from starting afresh on another host, with another path.
	shared hosts.Records[string]

	mu    sync.Mutex
	known map[logicalcluster.Name]*knownPath
}

type knownPath struct {
	// proved never changes once it is set.
	proved string
	// tried is the claim for which the last proof failed, doubt why, and failed when.
	tried  string
	doubt  error
	failed time.Time
	// proving is closed when the proof that is under way, if any, ends.
	proving chan struct{}
	// bound is when the workspace was last seen to be bound.
	bound time.Time
}

func newPaths(kcp *kcpwatch.Watcher, registry hosts.Registry, dir state.Dir) *paths {
	ps := &paths{kcp: kcp, dir: dir, known: map[logicalcluster.Name]*knownPath{}}
	ps.shared = hosts.SharedRecords[string](registry, "path", func(name string) {
		ps.of(logicalcluster.Name(name)) // so that tidy knows of it
		kcp.EnqueueWorkspace(logicalcluster.Name(name))
	})
	return ps
}

// tidy shares what this host has proved, and forgets the workspaces that have long gone.
func (ps *paths) tidy() {
	unshared, gone := map[logicalcluster.Name]string{}, []logicalcluster.Name{}
	ps.mu.Lock()
	for in, k := range ps.known {
		switch toShare := ps.shared != nil && k.proved != "" && !ps.shared.Has(in.String()); {
		case !toShare && time.Since(k.bound) < proofRetention/2:
		case ps.kcp.Cache.Workspace(in) != nil:
			k.bound = time.Now()
			if toShare {
				unshared[in] = k.proved
			}
		case time.Since(k.bound) > proofRetention && k.proving == nil:
			gone = append(gone, in)
			delete(ps.known, in)
		}
	}
	ps.mu.Unlock()
	for in, path := range unshared {
		if ps.shared.Put(in.String(), &path, "") != nil {
			return // until next time
		}
	}
	// One that stays does no harm.
	for _, in := range gone {
		_ = os.Remove(ps.file(in))
		if ps.shared != nil {
			_ = ps.shared.Delete(in.String())
		}
	}
}

func (ps *paths) file(in logicalcluster.Name) string {
	return ps.dir.Path("paths", in.String()+".json")
}

// get is called under the lock.
func (ps *paths) get(in logicalcluster.Name) *knownPath {
	if ps.known[in] == nil {
		stored, _ := state.Read[string](ps.file(in)) // without it, the path is proved again
		ps.known[in] = &knownPath{proved: *cmp.Or(stored, new("")), bound: time.Now()}
	}
	k := ps.known[in]
	if k.proved == "" && ps.shared != nil {
		if proved, _ := ps.shared.Get(in.String()); proved != nil {
			k.proved, k.doubt = *proved, nil
		}
	}
	return k
}

// of returns the proved path or else the claimed one, if any.
func (ps *paths) of(in logicalcluster.Name) string {
	ps.mu.Lock()
	proved := ps.get(in).proved
	ps.mu.Unlock()
	if proved != "" {
		return proved
	}
	return cmp.Or(ps.kcp.Cache.Workspace(in), &kcpwatch.Workspace{}).Path
}

// begin starts a proof if one is due. It returns the last doubt and, while a proof is under way, a channel that is closed at
// its end.
func (ps *paths) begin(in logicalcluster.Name, urgent bool) (doubt error, proving <-chan struct{}) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	k := ps.get(in)
	if k.proved != "" || k.proving != nil {
		return k.doubt, k.proving
	}
	w := ps.kcp.Cache.Workspace(in)
	if w == nil {
		return errors.New("the workspace is not bound"), nil
	}
	claim := fmt.Sprint(w.Path, w.Accepted)
	if claim == k.tried && time.Since(k.failed) < proofPause {
		return k.doubt, nil
	}
	k.proving = make(chan struct{})
	go func() {
		if !urgent {
			proofs <- struct{}{}
			defer func() { <-proofs }()
		}
		ps.conclude(in, k, claim, w.Path, ps.check(in, w))
	}()
	return k.doubt, k.proving
}

func (ps *paths) conclude(in logicalcluster.Name, k *knownPath, claim, path string, err error) {
	var doubt error
	if err != nil {
		doubt = fmt.Errorf("the operator has Policies, and which apply cannot be told, as %w", err)
	} else if err := state.Write(ps.file(in), &path); err != nil {
		slog.Warn("note a workspace's path", "workspace", path, "error", err)
	}
	ps.mu.Lock()
	changed := fmt.Sprint(doubt) != fmt.Sprint(k.doubt)
	k.tried, k.doubt, k.failed = claim, doubt, time.Now()
	if err == nil || k.proved != "" {
		k.proved, k.doubt = cmp.Or(k.proved, path), nil
	}
	close(k.proving)
	k.proving = nil
	ps.mu.Unlock()
	if changed {
		ps.kcp.EnqueueWorkspace(in)
	}
}

// proveSoon starts a proof in the background if one is due, and returns the doubt so far.
func (ps *paths) proveSoon(in logicalcluster.Name) error {
	doubt, _ := ps.begin(in, false)
	return doubt
}

// prove waits for a proof, and returns nil only for a path that has been proved.
func (ps *paths) prove(ctx context.Context, in logicalcluster.Name) error {
	doubt, proving := ps.begin(in, true)
	if proving == nil {
		return doubt
	}
	select {
	case <-ctx.Done():
		return errors.New("the workspace's path is still being checked")
	case <-proving:
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.get(in).doubt
}
