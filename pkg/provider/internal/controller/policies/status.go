package policies

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// writeTimeout is short, as a request may wait for a wake.
const writeTimeout = 3 * time.Second

var errStale = errors.New("the Policy has changed")

// recount requeues the Clusters that may have room now, and writes this host's counts.
func (c *Controller) recount(ctx context.Context) {
	if !c.hosts.LeaseValid() {
		return
	}
	c.counting.Lock()
	all, t := c.countAll()
	c.requeueRefused(all, t)
	c.counting.Unlock()
	for _, p := range all {
		if equality.Semantic.DeepEqual(c.statusWith(p, t.of(p).own), p.Status) {
			continue
		}
		if err := c.syncStatus(ctx, p.Name); err != nil && !errors.Is(err, errStale) {
			slog.Debug("write a Policy's status", "policy", p.Name, "error", err) // the Lease's failure says that kcp is away
			return
		}
	}
}

// requeueRefused requeues each refused Cluster whose refusal has changed or ended. The caller holds counting.
func (c *Controller) requeueRefused(all []*v1alpha1.Policy, t tally) {
	for r := range resources {
		c.mu.Lock()
		waiting := maps.Clone(c.waiting[r])
		c.mu.Unlock()
		for key, refusal := range waiting {
			if now := c.full(r, covering(all, c.paths.of(key.LogicalCluster)), t); now == nil || now.Error() != refusal.Error() {
				c.mu.Lock()
				delete(c.waiting[r], key)
				c.mu.Unlock()
				c.kcp.Enqueue(key)
			}
		}
	}
}

// countAll returns every Policy and a tally of every Resource. The caller holds counting.
func (c *Controller) countAll() ([]*v1alpha1.Policy, tally) {
	all, t := c.all(), tally{}
	if len(all) > 0 {
		for r := range resources {
			c.tally(t, r, c.held(r))
		}
	}
	return all, t
}

// syncStatus writes this host's counts into one Policy. It counts under that Policy's status lock, so that it cannot
// overwrite a later reservation with an earlier count.
func (c *Controller) syncStatus(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	unlock, err := c.statusLocks.LockContext(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	c.counting.Lock()
	all, t := c.countAll()
	c.counting.Unlock()
	p := findPolicy(all, name)
	if p == nil {
		return nil
	}
	next := c.withUsage(p, t.of(p).own)
	if equality.Semantic.DeepEqual(next.Status, p.Status) {
		return nil
	}
	return c.updateStatus(ctx, next)
}

// lockStatuses locks the status of each Policy. They must be sorted by name, to avoid deadlock.
// The caller calls unlock even after an error.
func (c *Controller) lockStatuses(ctx context.Context, policies []*v1alpha1.Policy) (unlock func(), err error) {
	var unlocks []func()
	unlock = func() {
		for _, unlockOne := range unlocks {
			unlockOne()
		}
	}
	for _, p := range policies {
		unlockOne, err := c.statusLocks.LockContext(ctx, p.Name)
		if err != nil {
			return unlock, err
		}
		unlocks = append(unlocks, unlockOne)
	}
	return unlock, nil
}

// updateLocked writes the status of each of updates. It returns errStale for one that is not among locked, which is a
// Policy that has gained a limit since the locks were taken.
func (c *Controller) updateLocked(ctx context.Context, updates, locked []*v1alpha1.Policy) error {
	for _, p := range updates {
		if findPolicy(locked, p.Name) == nil {
			return errStale
		}
		if err := c.updateStatus(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

func findPolicy(policies []*v1alpha1.Policy, name string) *v1alpha1.Policy {
	for _, p := range policies {
		if p.Name == name {
			return p
		}
	}
	return nil
}

// withUsage returns a copy of a Policy whose status has own as this host's part.
func (c *Controller) withUsage(p *v1alpha1.Policy, own v1alpha1.Usage) *v1alpha1.Policy {
	next := p.DeepCopy()
	next.Status = c.statusWith(p, own)
	return next
}

// updateStatus writes p's status. If the Policy has changed since it was read, it refreshes the cache and returns errStale.
func (c *Controller) updateStatus(ctx context.Context, p *v1alpha1.Policy) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, err := c.policies.Assume(kube.Policies.On(c.kcp.ExportClient()).Update(ctx, p, "status"))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return errors.Join(errStale, c.policies.Refresh(ctx))
	}
	return err
}
