// Package resources bounds the memory, the processors and the processes of one cluster: its keeper, and the sandboxes,
// which inherit the keeper's cgroups, priority and session.
//
// The kernel enforces the limits if the host has cgroups for Slipway. Without them, the keeper checks the cluster's
// memory itself, and lowers the cluster's priority. Failures are only logged: a cluster runs with weaker limits rather
// than not at all.
package resources

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/process/cgroup"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/pause"
)

const (
	// maxSandboxes are the two slots of a roll, the two processes of External Secrets, and Helm.
	maxSandboxes = 5
	// checkInterval is how often the memory is checked while no cgroup limits it.
	checkInterval = time.Second
)

// Limiter applies the limits in a cluster's record. A higher memory limit applies at once. A lower one waits for Reset,
// because it could kill a k3s that serves. A nil Limiter limits nothing. The methods are safe for concurrent use.
type Limiter struct {
	desired *latest.Value[*state.Cluster]
	heap    keeperHeap

	mu sync.Mutex
	// The memory limit is megabytes for each of the slots.
	megabytes, slots int
	group            cgroup.Group
	// frozen is true while k3s is frozen.
	frozen bool
	// entered is true if the processes are in group, and enforced if the kernel also has the current memory limit.
	entered, enforced bool
	// lastOOM has the group's counters at the last WrapOOMError. killed is true if checkMemory has killed since.
	lastOOM cgroup.OOMCounts
	killed  bool
}

// Confine puts this process under its cluster's limits. It must be the leader of its session, as a keeper is.
func Confine(desired *latest.Value[*state.Cluster]) *Limiter {
	l := &Limiter{desired: desired}
	l.Reset()
	if err := raiseOOMScore(); err != nil {
		slog.Error("raise the keeper's OOM score", "error", err)
	}
	if !l.entered || l.group.CPU == "" {
		if err := lowerPriority(); err != nil {
			slog.Error("lower the cluster's priority", "error", err)
		}
	}
	return l
}

// Run follows the cluster's record until ctx ends. It also enforces the memory limit whenever the kernel does not,
// except during a pause.
func (l *Limiter) Run(ctx context.Context, pause *pause.Switch) {
	go pause.Run(ctx, func(awake context.Context) {
		l.heap.resume()
		l.update(func() {}) // for what a thaw has changed
		wait.Until(l.checkMemory, checkInterval, awake.Done())
		if ctx.Err() == nil {
			l.heap.pause()
		}
	})
	for {
		_, changed := l.desired.Get()
		l.update(func() {})
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
	}
}

// Reset applies the record's memory limit even if it is lower. Call it while no k3s runs.
func (l *Limiter) Reset() { l.update(func() { l.megabytes, l.slots = 0, 1 }) }

// Raise raises the memory limit above the record's, until the next Reset.
func (l *Limiter) Raise(megabytes int) {
	l.update(func() { l.megabytes = max(l.megabytes, megabytes) })
}

// SetSlots multiplies the memory limit by the number of slots that may run.
func (l *Limiter) SetSlots(slots int) { l.update(func() { l.slots = slots }) }

// update makes a change, and then applies the limits.
func (l *Limiter) update(change func()) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	cluster := l.desired.Load()
	l.megabytes = max(l.megabytes, cluster.Capacity.MemoryMB)
	l.heap.followLimit(l.megabytes)

	// The processes move when a spare gets its workspace.
	group := cgroup.Group{
		Tree: cluster.Capacity.Cgroups, Workspace: cluster.Owner.LogicalCluster, ID: string(cluster.ID),
		WorkspaceMemoryMB: workspaceMemoryMB(cluster), MaySwap: l.frozen,
	}
	if l.frozen && l.entered { // with cgroup v2, a move would thaw k3s
		group = l.group
		group.MaySwap = true
	}
	var err error
	if l.entered && group.Tree == l.group.Tree && group.Workspace == l.group.Workspace {
		l.group = group
		err = group.SetMemory(l.slots * l.megabytes)
	} else {
		err = l.enter(group)
	}
	l.enforced = err == nil && group.Memory != ""
	if err != nil {
		slog.Error("set up the cluster's cgroup", "error", err)
	}
}

// markFrozen lets the cluster use the swap space, and returns its cgroup.
func (l *Limiter) markFrozen() (group cgroup.Group) {
	l.update(func() { l.frozen, group = true, l.group })
	return group
}

// markThawed leaves the cgroups to the next update, because writing them would delay a wake.
func (l *Limiter) markThawed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.frozen = false
}

// workspaceMemoryMB gives a workspace the same share of the clusters' memory as it has of the awake clusters, and at
// least what one roll needs. So a workspace that fills all of its clusters runs out of memory before the host does,
// where the kernel could kill a neighbour's k3s. It returns zero if the workspace has no such share.
func workspaceMemoryMB(cluster *state.Cluster) int {
	capacity, share := cluster.Capacity, cluster.Policy.AwakeShare
	if !share.IsSet() || capacity.Awake == 0 {
		return 0
	}
	return max(capacity.Cgroups.Total.MemoryMB*int(share.Max)/capacity.Awake, 2*capacity.MemoryMB)
}

func (l *Limiter) enter(group cgroup.Group) error {
	// The keeper has room for its own threads even if every sandbox is at its limit.
	limits := cgroup.Limits{MemoryMB: l.slots * l.megabytes, Tasks: (maxSandboxes + 1) * sandbox.MaxTasks()}
	err := group.Enter(limits, sessionPIDs)
	l.group, l.entered, l.lastOOM = group, err == nil, group.OOMCounts()
	return err
}

func (l *Limiter) checkMemory() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.enforced && l.megabytes > 0 && killIfOver(int64(l.slots*l.megabytes)<<20) {
		l.killed = true
	}
}

// WrapOOMError adds the cause to a slot's error, if a process was killed for lack of memory since the last error.
func (l *Limiter) WrapOOMError(err error) error {
	if l == nil || err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	before, now, killedByKeeper := l.lastOOM, l.group.OOMCounts(), l.killed
	l.lastOOM, l.killed = now, false
	switch killedByKernel := now.Kills > before.Kills; {
	case killedByKeeper, killedByKernel && now.AtLimit > before.AtLimit:
		return fmt.Errorf("the cluster ran out of its %d MB of memory: %w", l.megabytes, err)
	case killedByKernel && now.AtWorkspaceLimit > before.AtWorkspaceLimit && l.group.WorkspaceMemoryMB > 0:
		return fmt.Errorf("the workspace's clusters together ran out of their %d MB of memory: %w",
			l.group.WorkspaceMemoryMB, err)
	case killedByKernel:
		return fmt.Errorf("the host ran out of memory for its clusters: %w", err)
	}
	return err
}
