// Package policies enforces the operator's Policies, which are quotas and limits for workspaces, and shares their usage
// among hosts.
//
// Each host counts what it owns, and writes that into the Policy's status. It raises its count there before it takes
// more, with a write that fails if another host has changed the status meanwhile. So no race exceeds a limit. What
// moves between two hosts is briefly in neither host's count, so a host also counts everything that it knows of, and
// uses the higher sum.
package policies

import (
	"cmp"
	"context"
	"slices"
	"strings"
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

// recountInterval is how soon freed capacity is seen. Counting reads only memory.
const recountInterval = time.Second

// Controller enforces the Policies. It is safe for any number of goroutines.
type Controller struct {
	kcp      *kcpwatch.Watcher
	hosts    hosts.Registry
	policies *kube.Cache[v1alpha1.Policy]
	paths    *pathCache
	holders  [resourceCount]Holders

	// statusLocks has one lock per Policy, held from a count until that count is written. Take it before countMu.
	statusLocks keylock.Locks
	// countMu makes a count, and the reservation that follows from it, one step. It is never held during a request to
	// kcp.
	countMu sync.Mutex

	mu sync.Mutex
	// reservations holds, by name, the holders that Reserve has admitted and that Holders may not list yet.
	reservations [resourceCount]map[string]*Holder
	// refusals holds the last refusal of each request that waits for capacity.
	refusals map[request]error
}

// NewController returns a Controller that has kcp's handlers requeue whatever a change of a Policy affects.
func NewController(kcp *kcpwatch.Watcher, registry hosts.Registry, dir state.Dir) *Controller {
	c := &Controller{kcp: kcp, hosts: registry, paths: newPathCache(kcp, registry, dir), refusals: map[request]error{}}
	for r := range resourceCount {
		c.reservations[r] = map[string]*Holder{}
	}
	c.policies = kube.NewCache(kube.Policies.On(kcp.ExportClient()), func(old, now *v1alpha1.Policy) {
		if old == nil || now == nil || old.Generation != now.Generation {
			kcp.EnqueueAll()
		}
	})
	return c
}

// Register says where a Resource's holders are listed. It must be called for each Resource, before Run.
func (c *Controller) Register(r Resource, holders Holders) { c.holders[r] = holders }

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
		if c.hosts.LeaseValid() {
			c.recount(ctx)
		}
		if c.hosts.LeaseValid() { // the writes may have taken long
			c.paths.shareAndPrune()
		}
	}
}

// policiesFor returns the Policies that cover a workspace, in the order of their names.
func (c *Controller) policiesFor(workspace logicalcluster.Name) []*v1alpha1.Policy {
	return policiesCovering(c.policies.List(), c.paths.get(workspace))
}

func policiesCovering(all []*v1alpha1.Policy, path string) []*v1alpha1.Policy {
	policies := slices.DeleteFunc(slices.Clone(all), func(p *v1alpha1.Policy) bool {
		return !strings.HasPrefix(path+":", p.Spec.Workspace+":")
	})
	slices.SortFunc(policies, func(a, b *v1alpha1.Policy) int { return cmp.Compare(a.Name, b.Name) })
	return policies
}
