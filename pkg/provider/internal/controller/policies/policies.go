// Package policies works out each workspace's limits, from the defaults and the operator's Policies. It counts the
// workspace's usage on all hosts, and refuses what would exceed a limit.
//
// Each host counts what it owns. For a Policy with the scope Total, it writes that into the Policy's status, and raises
// its count there before it takes more, with a write that fails if another host has changed the status meanwhile. So no
// race exceeds such a limit. For the other limits, it shares its counts afterwards (see sharedUsage). What moves
// between two hosts is briefly in neither host's count, so a host also counts everything that it knows of, and uses the
// higher sum.
package policies

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

const (
	// recountInterval is how soon freed capacity is seen. Counting reads only memory.
	recountInterval = time.Second
	// idleRecountInterval applies instead while nothing suggests that the usage has changed.
	idleRecountInterval = time.Minute
)

// Controller enforces the limits. It is safe for any number of goroutines.
type Controller struct {
	kcp         *kcpwatch.Watcher
	hosts       hosts.Registry
	policies    *kube.Cache[v1alpha1.Policy]
	defaults    Defaults
	paths       *pathCache
	sharedUsage *sharedUsage
	holders     [resourceCount]*holderSet
	status      *statusWriter

	// lastCount is the last count of all workspaces. usageChanged is called for each whose Report it may have changed.
	lastCount    atomic.Pointer[tally]
	usageChanged func(logicalcluster.Name)
	// countedAt is when the last count began. It is nil once the usage may have changed since.
	countedAt atomic.Pointer[time.Time]

	// countMu makes a count, and the reservation that follows from it, one step. It is never held during a request to
	// kcp.
	countMu sync.Mutex

	mu sync.Mutex
	// refusals holds the last refusal of each request that waits for capacity.
	refusals map[request]error
}

// NewController returns a Controller that has kcp's handlers requeue whatever a change of a Policy affects.
func NewController(kcp *kcpwatch.Watcher, registry hosts.Registry, dir state.Dir, defaults Defaults) *Controller {
	c := &Controller{
		kcp: kcp, hosts: registry, defaults: defaults,
		paths:        newPathCache(kcp, registry, dir),
		sharedUsage:  newSharedUsage(registry),
		usageChanged: func(logicalcluster.Name) {},
		refusals:     map[request]error{},
	}
	for r := range resourceCount {
		c.holders[r] = &holderSet{released: c.RequestRecount, reservations: map[string]*Holder{}}
	}
	client := kube.Policies.On(kcp.ExportClient())
	c.policies = kube.NewCache(client, func(old, now *v1alpha1.Policy) {
		if old == nil || now == nil || old.Generation != now.Generation {
			kcp.EnqueueAll()
		}
	})
	c.status = &statusWriter{hosts: registry, client: client, policies: c.policies}
	kcp.AddHandler(kcpwatch.Handler{
		ClusterChanged:        func(kcpwatch.Key) { c.RequestRecount() },
		DeletedClusterChanged: func(kcpwatch.Key) { c.RequestRecount() },
		AllChanged:            c.RequestRecount,
	})
	return c
}

// RequestRecount schedules a count within recountInterval. A change of an object in kcp does that by itself.
func (c *Controller) RequestRecount() { c.countedAt.Store(nil) }

// Register adds a list of a Resource's holders. It must be called before Run.
func (c *Controller) Register(r Resource, holders Holders) {
	c.holders[r].lists = append(c.holders[r].lists, holders)
}

// OnUsageChange sets the function that is called for each workspace whose Report may have changed with its usage. It
// must be called before Run.
func (c *Controller) OnUsageChange(changed func(logicalcluster.Name)) { c.usageChanged = changed }

// Synced is closed once the Policies are known.
func (c *Controller) Synced() <-chan struct{} { return c.policies.Synced() }

// Run watches the Policies, and keeps their status up to date, until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { c.policies.Run(ctx) })
	for tick := time.Tick(recountInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if c.hosts.LeaseValid() && c.isRecountDue() {
			c.countedAt.Store(new(time.Now()))
			c.recount(ctx)
		}
		if c.hosts.LeaseValid() { // the writes may have taken long
			c.paths.shareAndPrune()
		}
	}
}

// isRecountDue is false while the host is idle, and the count would serve only to show the usage.
func (c *Controller) isRecountDue() bool {
	c.mu.Lock()
	hasWaiters := len(c.refusals) > 0
	c.mu.Unlock()
	countedAt := c.countedAt.Load()
	return hasWaiters || c.hosts.MultiHost() || len(c.policies.List()) > 0 ||
		countedAt == nil || time.Since(*countedAt) >= idleRecountInterval
}
