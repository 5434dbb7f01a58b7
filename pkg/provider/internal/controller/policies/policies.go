// Package policies says what the operator's Policies allow a workspace, and shares their counts among hosts.
//
// Each host counts what it tends, and writes that into the Policy's status. It raises its count there before
// it takes more, with a write that fails if another host has changed its own. So no race passes a limit.
// What goes from one host to another is in neither's count for a moment, so a host also counts all that it knows of.
package policies

import (
	"context"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/keylock"
)

// countInterval is how soon room that has come free is seen. Counting reads only memory.
const countInterval = time.Second

// Holder is what counts as one of a Resource: a cluster, a machine or a snapshot.
type Holder struct {
	In logicalcluster.Name
	// Elsewhere is true if another host tends it.
	Elsewhere bool
}

// Holders lists those of one Resource that this host knows of, each by something unique to it.
type Holders func() map[string]Holder

// hostRegistry is the part of hosts.Registry that counting needs.
type hostRegistry interface {
	Name() string
	MultiHost() bool
	LeaseValid() bool
	Phase(host string) v1alpha1.HostPhase
}

// Controller is safe for any number of goroutines. The zero value knows no Policy.
type Controller struct {
	kcp      *kcpwatch.Watcher
	hosts    hostRegistry
	policies *kube.Cache[v1alpha1.Policy]
	paths    *paths
	holders  [resources]Holders

	// statusLocks has one lock per Policy, held from a count until that count is written. Take it before counting.
	statusLocks keylock.Locks
	// counting makes a count and the reservation that follows from it one step. It is never held over a request to kcp.
	counting sync.Mutex

	mu sync.Mutex
	// reserved are about to be among the holders.
	reserved [resources]map[string]*reservation
	// waiting holds why a Cluster, or what names it, was last refused.
	waiting [resources]map[kcpwatch.Key]error
}

// NewController returns a Controller that tells kcp's handlers of its changes.
func NewController(kcp *kcpwatch.Watcher, registry hosts.Registry, dir state.Dir) *Controller {
	c := &Controller{kcp: kcp, hosts: registry, paths: newPaths(kcp, registry, dir)}
	for r := range resources {
		c.reserved[r], c.waiting[r] = map[string]*reservation{}, map[kcpwatch.Key]error{}
	}
	c.policies = kube.NewCache(kube.Policies.On(kcp.ExportClient()), func(old, now *v1alpha1.Policy) {
		if old == nil || now == nil || old.Generation != now.Generation {
			kcp.EnqueueAll()
		}
	})
	return c
}

// Register says where a Resource's holders are listed. It must be called for each, before Run.
func (c *Controller) Register(r Resource, holders Holders) { c.holders[r] = holders }

// Synced is closed once the Policies are known.
func (c *Controller) Synced() <-chan struct{} { return c.policies.Synced() }

// Run returns when ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { c.policies.Run(ctx) })
	tick := time.NewTicker(countInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			c.recount(ctx)
			if c.hosts.LeaseValid() {
				c.paths.tidy()
			}
		}
	}
}

func (c *Controller) all() []*v1alpha1.Policy {
	if c.policies == nil {
		return nil
	}
	return c.policies.List()
}
