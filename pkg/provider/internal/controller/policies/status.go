package policies

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// writeTimeout is short, because a user's request may be waiting for a wake.
const writeTimeout = 3 * time.Second

var errStale = errors.New("the Policy has changed")

// recount requeues the Clusters that may have capacity now, and writes this host's usage into the Policies.
func (c *Controller) recount(ctx context.Context) {
	c.countMu.Lock()
	policies, total := c.countAll()
	c.requeueRefused(policies, total)
	c.countMu.Unlock()
	for _, p := range policies {
		if c.statusUpdate(p, total) == nil {
			continue
		}
		if err := c.syncStatus(ctx, p.Name); err != nil && !errors.Is(err, errStale) {
			// If kcp is down, the failure to renew the Lease is logged already.
			slog.Debug("write a Policy's status", "policy", p.Name, "error", err)
			return
		}
	}
}

// countAll returns every Policy, and the usage of every Resource. The caller holds countMu.
func (c *Controller) countAll() ([]*v1alpha1.Policy, usageByPath) {
	policies, total := c.policies.List(), usageByPath{}
	if len(policies) > 0 {
		for r := range resourceCount {
			c.addUsage(total, r, c.syncHolders(r))
		}
	}
	return policies, total
}

// requeueRefused requeues each refused Cluster whose refusal has changed or ended. The caller holds countMu.
func (c *Controller) requeueRefused(policies []*v1alpha1.Policy, total usageByPath) {
	c.mu.Lock()
	refusals := maps.Clone(c.refusals)
	c.mu.Unlock()
	for req, before := range refusals {
		now := c.checkCapacity(req.resource, policiesCovering(policies, c.paths.get(req.key.LogicalCluster)), total)
		if now == nil || now.Error() != before.Error() {
			c.mu.Lock()
			delete(c.refusals, req)
			c.mu.Unlock()
			c.kcp.Enqueue(req.key)
		}
	}
}

// statusUpdate returns a copy of a Policy with this host's current usage, or nil if its status has that already.
func (c *Controller) statusUpdate(p *v1alpha1.Policy, total usageByPath) *v1alpha1.Policy {
	next := c.withUsage(p, total[p.Spec.Workspace].local)
	if equality.Semantic.DeepEqual(next.Status, p.Status) {
		return nil
	}
	return next
}

// syncStatus writes this host's usage into one Policy. It counts under that Policy's status lock, so that it cannot
// overwrite a later reservation with an earlier count.
func (c *Controller) syncStatus(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	unlock, err := c.statusLocks.LockContext(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()

	p := c.policies.Get(name)
	if p == nil {
		return nil
	}
	c.countMu.Lock()
	_, total := c.countAll()
	c.countMu.Unlock()
	if next := c.statusUpdate(p, total); next != nil {
		return c.updateStatus(ctx, next)
	}
	return nil
}

// updateLocked writes the status of each of updates. It returns errStale for one that is not among locked, which is a
// Policy that has gained a limit since the locks were taken.
func (c *Controller) updateLocked(ctx context.Context, updates, locked []*v1alpha1.Policy) error {
	for _, p := range updates {
		if !slices.ContainsFunc(locked, func(other *v1alpha1.Policy) bool { return other.Name == p.Name }) {
			return errStale
		}
		if err := c.updateStatus(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// updateStatus writes a Policy's status. If the Policy has changed since it was read, it refreshes the cache and
// returns errStale.
func (c *Controller) updateStatus(ctx context.Context, p *v1alpha1.Policy) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, err := c.policies.Assume(kube.Policies.On(c.kcp.ExportClient()).Update(ctx, p, "status"))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return errors.Join(errStale, c.policies.Refresh(ctx))
	}
	return err
}
