// Package permits limits how many of a host's processes do something at once.
//
// A Pool is a semaphore across processes. Each permit is a lock on a file, so it needs no coordinating process, and is
// released when its holder exits. Waiting is fair between workspaces: see Ticket.
package permits

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

// ErrExhausted means that all the permits are held.
var ErrExhausted = errors.New("there is no permit left")

// Pool is a set of permits for one activity. A size of zero means no limit.
type Pool struct {
	host state.Dir
	dir  string
	size int
	// extra is how many permits there are past the size. Only a workspace that has no other permit gets one, and only
	// while fewer workspaces than the size have any.
	extra int
}

// Awake returns the pool that limits how many clusters are in memory: awake, or frozen and not paged out.
func Awake(dir state.Dir, c state.Capacity) Pool {
	return Pool{host: dir, dir: dir.Path("run", "awake"), size: c.Awake}
}

// idleClustersPerCore is how many idle clusters use about a third of a core.
const idleClustersPerCore = 8

// Processors returns the pool of the clusters that may stay awake for their whole idle timeout. It has extra
// permits, so that one workspace cannot take that from all the others.
func Processors(dir state.Dir) Pool {
	size := idleClustersPerCore * runtime.NumCPU()
	return Pool{host: dir, dir: dir.Path("run", "processors"), size: size, extra: size - 1}
}

// Boots returns the pool that limits how many slots start at once. It has extra permits, because one workspace's boots
// can last several times as long as the boot of a neighbour who would wait for them.
func Boots(dir state.Dir, c state.Capacity) Pool {
	return Pool{host: dir, dir: dir.Path("run", "boots"), size: c.Boots, extra: max(c.Boots-1, 0)}
}

// Rolls returns the pool that limits how many clusters roll at once.
func Rolls(dir state.Dir, c state.Capacity) Pool {
	return Pool{host: dir, dir: dir.Path("run", "rolls"), size: c.Rolls}
}

func (p Pool) path(n int) string { return filepath.Join(p.dir, strconv.Itoa(n)) }

// TryAcquire takes a permit for a cluster, ignoring the queue, or fails at once if all are held. release may be called
// more than once.
func (p Pool) TryAcquire(holder state.ID) (release func(), err error) {
	if p.size == 0 {
		return func() {}, nil
	}
	return p.takeOneOf(p.size, holder)
}

// takeOneOf takes a free permit among the first count.
func (p Pool) takeOneOf(count int, holder state.ID) (release func(), err error) {
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return nil, err
	}
	for n := range count {
		lock, err := proclock.TryAcquire(p.path(n))
		if errors.Is(err, proclock.ErrHeld) {
			continue
		}
		if err != nil {
			return nil, err
		}
		_, _ = lock.WriteString(string(holder)) // The permit is valid even if the disk is full.
		return sync.OnceFunc(func() { lock.Close() }), nil
	}
	return nil, ErrExhausted
}

// Holders returns the clusters that hold a permit.
func (p Pool) Holders() (ids []state.ID) {
	for n := range p.size + p.extra {
		if _, held, _ := proclock.Holder(p.path(n)); held {
			content, _ := os.ReadFile(p.path(n))
			if id, err := state.ParseID(string(content)); err == nil {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

// HoldersIn returns those of a workspace's clusters that hold a permit.
func (p Pool) HoldersIn(logicalCluster string) []state.ID {
	return slices.DeleteFunc(p.Holders(), func(id state.ID) bool { return p.workspaceOf(id) != logicalCluster })
}

// workspaceOf returns the logical cluster of a cluster's owner. It is "" for an empty spare, and for a cluster whose
// record cannot be read.
func (p Pool) workspaceOf(id state.ID) string {
	if record, err := p.host.Cluster(id).Load(); err == nil {
		return record.Owner.LogicalCluster
	}
	return ""
}

// open opens one of the pool's files whose bytes are locked one by one. Such a file stays empty.
func (p Pool) open(name string) (*os.File, error) {
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(p.dir, name), os.O_RDWR|os.O_CREATE, 0o600)
}
