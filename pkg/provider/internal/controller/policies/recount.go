package policies

import (
	"context"
	"errors"
	"log/slog"
	"maps"

	"slipway.dev/slipway/apis/v1alpha1"
)

// recount requeues what may have capacity now, and what shows the usage. It then tells the other hosts of this host's
// usage.
func (c *Controller) recount(ctx context.Context) {
	c.countMu.Lock()
	policies, total := c.countAll()
	c.requeueRefused(policies, total)
	c.countMu.Unlock()
	c.notifyOfChanges(c.lastCount.Swap(&total), total)

	c.sharedUsage.publish(total)
	for _, p := range policies {
		if c.status.updateFor(p, total) == nil {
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
func (c *Controller) countAll() ([]*v1alpha1.Policy, tally) {
	policies, total := c.policies.List(), newTally()
	for r := range resourceCount {
		total.addHolders(r, c.holders[r].list(""))
	}
	c.sharedUsage.addOthers(total, "")
	if len(policies) > 0 {
		total.sumTrees(c.paths)
	}
	return policies, total
}

// notifyOfChanges calls usageChanged for the workspaces whose usage differs between two counts. Under a Policy, that
// can concern every workspace.
func (c *Controller) notifyOfChanges(before *tally, now tally) {
	if before == nil || !maps.Equal(before.byTree, now.byTree) {
		for _, workspace := range c.kcp.Cache.BoundWorkspaces() {
			c.usageChanged(workspace)
		}
		return
	}
	for _, t := range []tally{*before, now} {
		for workspace := range t.byWorkspace {
			if before.byWorkspace[workspace] != now.byWorkspace[workspace] {
				c.usageChanged(workspace)
			}
		}
	}
}

// requeueRefused requeues each refused Cluster whose refusal has changed or ended. The caller holds countMu.
func (c *Controller) requeueRefused(policies []*v1alpha1.Policy, total tally) {
	c.mu.Lock()
	refusals := maps.Clone(c.refusals)
	c.mu.Unlock()
	for req, before := range refusals {
		workspace := req.key.LogicalCluster
		limits := c.limitsUnder(policies, workspace).forResource(req.resource)
		now := c.checkCapacity(total, req.resource, workspace, limits)
		if now == nil || now.Error() != before.Error() {
			c.mu.Lock()
			delete(c.refusals, req)
			c.mu.Unlock()
			c.kcp.Enqueue(req.key)
		}
	}
}

// syncStatus writes this host's usage into one Policy. It counts under that Policy's status lock, so that it cannot
// overwrite a later reservation with an earlier count.
func (c *Controller) syncStatus(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	unlock, err := c.status.locks.LockContext(ctx, name)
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
	if next := c.status.updateFor(p, total); next != nil {
		return c.status.write(ctx, next)
	}
	return nil
}
