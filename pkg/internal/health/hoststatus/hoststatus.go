// Package hoststatus reports the state of a host's provider, its front and its clusters.
//
// A cluster's state comes from its files and from its keeper. Reading it starts no keeper, and keeps no cluster awake.
// The package asks only what keepers of every release answer. It asks all keepers at once, so any number of hung
// keepers cost one Timeout.
package hoststatus

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// Timeout is how long a process has to answer.
const Timeout = 2 * time.Second

// The states of a cluster that its keeper cannot report.
const (
	Stopped      keeperlink.State = "Stopped"
	Unreadable   keeperlink.State = "Unreadable"
	NotAnswering keeperlink.State = "NotAnswering"
	Fenced       keeperlink.State = "Fenced"
)

// States lists every state that a Cluster can be in.
var States = []keeperlink.State{
	keeperlink.Starting, keeperlink.Ready, keeperlink.Failed, keeperlink.DataMissing, keeperlink.Asleep,
	keeperlink.Waking, keeperlink.Off, keeperlink.HostFull, keeperlink.PolicyLimit, keeperlink.DatastoreUnavailable,
	Stopped, Unreadable, NotAnswering, Fenced,
	keeperlink.State(state.Orphaned), keeperlink.State(state.Deleting), keeperlink.State(state.Moving),
}

// Cluster is the status of one cluster, or of one spare.
type Cluster struct {
	ID state.ID
	// Record is nil if the state is Unreadable.
	Record  *state.Cluster
	State   keeperlink.State
	Message string
	// PID is the keeper's process, or zero. Keeper is zero unless the keeper has answered.
	PID    int
	Keeper keeperlink.Status
	// MemoryBytes is the private memory of the keeper and of all that it has started.
	MemoryBytes int64
	// DatastoreBytes is zero if it is not known.
	DatastoreBytes int64
}

// IsSpare reports whether the cluster has no owner yet.
func (c *Cluster) IsSpare() bool { return c.Record != nil && c.Record.IsSpare() }

// Power returns Awake for a cluster whose control plane runs or is starting, Asleep for a cluster that a request or
// free capacity would start, and Off for any other.
func (c *Cluster) Power() string {
	switch c.State {
	case keeperlink.Asleep, keeperlink.HostFull, keeperlink.PolicyLimit:
		return "Asleep"
	}
	if c.State == keeperlink.Off || c.PID == 0 {
		return "Off"
	}
	return "Awake"
}

// List returns the clusters in the order of their ids.
func List(ctx context.Context, dir state.Dir) ([]*Cluster, error) {
	ids, err := dir.IDs()
	if err != nil {
		return nil, err
	}
	var queries sync.WaitGroup
	all := make([]*Cluster, len(ids))
	for i, id := range ids {
		c := &Cluster{ID: id, State: Stopped}
		if c.PID, _, _ = proclock.Holder(dir.Cluster(id).KeeperLock()); c.PID > 0 {
			queries.Go(func() { c.queryKeeper(ctx, dir) })
		}
		all[i] = c
	}
	processes := readProcessTree()
	queries.Wait()

	// The files are read after the queries, so that they show the state of a keeper that has just exited.
	found := all[:0]
	for _, c := range all {
		if c.PID > 0 {
			c.MemoryBytes = processes.takeMemory(c.PID)
		}
		if c.readFiles(dir.Cluster(c.ID)) {
			found = append(found, c)
		}
	}
	return found, nil
}

func (c *Cluster) queryKeeper(ctx context.Context, dir state.Dir) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	var err error
	if c.Keeper, err = (keeperlink.Client{Dir: dir}).Status(ctx, c.ID); err == nil {
		c.State = cmp.Or(c.Keeper.Fault.State, c.Keeper.State)
		c.Message = cmp.Or(c.Keeper.Fault.Message, c.Keeper.Message)
		return
	}
	// EAGAIN means that the keeper's accept queue is full. Any other error means that the keeper has just exited.
	if ctx.Err() != nil || errors.Is(err, syscall.EAGAIN) {
		c.State = NotAnswering
	}
}

// readFiles completes the status from the cluster's files. It returns false if the cluster has been removed meanwhile.
func (c *Cluster) readFiles(dir state.ClusterDir) (exists bool) {
	var err error
	if c.Record, err = dir.Load(); err != nil {
		c.State, c.Message = Unreadable, err.Error()
		_, err = os.Stat(string(dir))
		return !errors.Is(err, os.ErrNotExist)
	}

	keeperState, _ := dir.KeeperState() // the next keeper logs a file that cannot be read
	if c.State == Stopped && !c.Record.ShouldRun(keeperState) {
		c.State = keeperlink.StatusFromFiles(c.Record, state.Served{}, keeperState).State
	}
	if c.Record.OnPostgres() {
		c.DatastoreBytes = cmp.Or(c.Keeper.DatabaseBytes, keeperState.DatabaseBytes)
	} else {
		c.DatastoreBytes = datastore.File(dir.DatastoreFile()).DiskUsage()
	}
	if dir.Fenced() {
		c.State = Fenced
		c.Message = "its database refuses this host's login: another host has it now, or else see the provider's log"
	}
	if c.Record.Lifecycle != state.Active && !c.IsSpare() {
		c.State = keeperlink.State(c.Record.Lifecycle)
	}
	return true
}
