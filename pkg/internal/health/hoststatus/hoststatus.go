// Package hoststatus looks at a host's provider and front, and at every cluster, from its files and its keeper.
//
// It starts no keeper and counts as no use. It asks only what keepers of every release answer, and asks all at
// once, so any number that hang cost it one Patience.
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

// States holds all that a Cluster can be in.
var States = []keeperlink.State{
	keeperlink.Starting, keeperlink.Ready, keeperlink.Failed, keeperlink.DataMissing, keeperlink.Asleep, keeperlink.Waking,
	keeperlink.Off, keeperlink.HostFull, keeperlink.PolicyLimit, keeperlink.DatastoreDown, Stopped, Unreadable, NotAnswering, Fenced,
	keeperlink.State(state.Orphaned), keeperlink.State(state.Deleting), keeperlink.State(state.Moving),
}

// Cluster is one cluster, or one spare.
type Cluster struct {
	ID state.ID
	// Record is nil if the state is Unreadable.
	Record  *state.Cluster
	State   keeperlink.State
	Message string
	// PID is its keeper's, if it has one. Keeper is zero unless that has answered.
	PID    int
	Keeper keeperlink.Status
	// MemoryBytes is the private memory of the keeper and of all that it has started.
	MemoryBytes int64
	// DatastoreBytes is zero if it is not known.
	DatastoreBytes int64
}

// IsSpare reports whether the cluster has no owner yet.
func (c *Cluster) IsSpare() bool { return c.Record != nil && c.Record.Lifecycle == state.Spare }

// Power is Awake for a cluster that has a control plane or is getting one, Asleep for one that a request or
// some room would start, and Off for the rest.
func (c *Cluster) Power() string {
	switch c.State {
	case keeperlink.Asleep, keeperlink.HostFull, keeperlink.PolicyLimit:
		return "Asleep"
	case keeperlink.Off:
		return "Off"
	}
	if c.PID == 0 {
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
	var asking sync.WaitGroup
	all := make([]*Cluster, len(ids))
	for i, id := range ids {
		c := &Cluster{ID: id, State: Stopped}
		if c.PID, _, _ = proclock.Holder(dir.Cluster(id).KeeperLock()); c.PID > 0 {
			asking.Go(func() { c.ask(ctx, dir) })
		}
		all[i] = c
	}
	processes := readProcesses()
	asking.Wait()
	// The files come second: they tell of a keeper that has just left.
	found := all[:0]
	for _, c := range all {
		if c.PID > 0 {
			c.MemoryBytes = processes.family(c.PID)
		}
		if c.read(dir.Cluster(c.ID)) {
			found = append(found, c)
		}
	}
	return found, nil
}

func (c *Cluster) ask(ctx context.Context, dir state.Dir) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	var err error
	if c.Keeper, err = (keeperlink.Client{Dir: dir}).Status(ctx, c.ID); err == nil {
		c.State, c.Message = cmp.Or(c.Keeper.Fault.State, c.Keeper.State), cmp.Or(c.Keeper.Fault.Message, c.Keeper.Message)
	} else if ctx.Err() != nil || errors.Is(err, syscall.EAGAIN) { // its queue is full; any other failure is of one that has just left
		c.State = NotAnswering
	}
}

// read returns false for a cluster that has been removed meanwhile.
func (c *Cluster) read(dir state.ClusterDir) (exists bool) {
	var err error
	if c.Record, err = dir.Load(); err != nil {
		c.State, c.Message = Unreadable, err.Error()
		_, err = os.Stat(string(dir))
		return !errors.Is(err, os.ErrNotExist)
	}
	standing, _ := dir.KeeperState() // the next keeper logs a file that cannot be read
	if c.State == Stopped && !c.Record.ShouldRun(standing) {
		c.State = keeperlink.StatusFromFiles(c.Record, state.Served{}, standing).State
	}
	if !c.Record.OnPostgres() {
		c.DatastoreBytes = sizeOf(dir.DatastoreFile()) + sizeOf(dir.DatastoreFile()+"-wal")
	} else {
		c.DatastoreBytes = cmp.Or(c.Keeper.DatabaseBytes, standing.DatabaseBytes)
	}
	if dir.Fenced() {
		c.State, c.Message = Fenced, "its database refuses this host's login: another host has it now, or else see the provider's log"
	}
	if c.Record.Lifecycle != state.Active && !c.IsSpare() {
		c.State = keeperlink.State(c.Record.Lifecycle)
	}
	return true
}

func sizeOf(path string) int64 {
	if info, err := os.Stat(path); err == nil {
		return info.Size()
	}
	return 0
}
