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

// recount writes this host's counts, and touches those whose refusal no longer holds.
func (c *Controller) recount(ctx context.Context) {
	if !c.hosts.Acts() {
		return
	}
	c.counting.Lock()
	all, t := c.countAll()
	c.retryRefused(all, t)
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

// retryRefused touches those whose refusal no longer holds. The caller holds counting.
func (c *Controller) retryRefused(all []*v1alpha1.Policy, t tally) {
	for r := range resources {
		c.mu.Lock()
		waiting := maps.Clone(c.waiting[r])
		c.mu.Unlock()
		for key, refusal := range waiting {
			if c.full(r, covering(all, c.paths.of(key.LogicalCluster)), t) != refusal {
				c.mu.Lock()
				delete(c.waiting[r], key)
				c.mu.Unlock()
				c.kcp.Touch(key)
			}
		}
	}
}

// countAll returns every Policy, and the holders of every Resource. The caller holds counting.
func (c *Controller) countAll() ([]*v1alpha1.Policy, tally) {
	all, t := c.all(), tally{}
	if len(all) > 0 {
		for r := range resources {
			c.tally(t, r, c.held(r))
		}
	}
	return all, t
}

// syncStatus writes this host's counts into one Policy. It counts under that Policy's write lock, so that it cannot
// overwrite a later reservation with an earlier count.
func (c *Controller) syncStatus(ctx context.Context, name string) error {
	defer c.writes.Lock(name)()
	c.counting.Lock()
	_, t := c.countAll()
	c.counting.Unlock()
	p := c.policies.Get(name)
	if p == nil {
		return nil
	}
	return c.updateStatus(ctx, c.withUsage(p, t.of(p).own))
}

// withUsage returns a copy of a Policy whose status has own as this host's part.
func (c *Controller) withUsage(p *v1alpha1.Policy, own v1alpha1.Usage) *v1alpha1.Policy {
	next := p.DeepCopy()
	next.Status = c.statusWith(p, own)
	return next
}

// updateStatus returns errStale, and refreshes the cache, if the Policy has changed since it was read.
func (c *Controller) updateStatus(ctx context.Context, p *v1alpha1.Policy) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, err := c.policies.Wrote(kube.Policies.On(c.kcp.HomeClient()).Update(ctx, p, "status"))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return errors.Join(errStale, c.policies.Refresh(ctx))
	}
	return err
}
