package policies

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// conflictBackoff spaces a reservation's retries, over 1.3 to 2.6 s in all. Other reservations go ahead meanwhile.
var conflictBackoff = wait.Backoff{Duration: 5 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 8}

// request asks for one more unit of a Resource, for a Cluster or for an object that names it.
type request struct {
	resource Resource
	key      kcpwatch.Key
}

// Reserve reserves one more unit of a Resource for holder, under a Cluster's key. If IsRefusal is true of its error,
// the key is requeued when there is capacity. The caller calls done, even after an error, once the holder is listed or
// never will be.
//
// A wake does not depend on kcp: while kcp is down, the last known counts decide.
func (c *Controller) Reserve(
	ctx context.Context, r Resource, key kcpwatch.Key, holder string,
) (done func(), err error) {
	// Access to a cluster that exists does not depend on a verification.
	if r != Awake && r != Credentials && len(c.policies.List()) > 0 {
		if err := c.paths.awaitVerification(ctx, key.LogicalCluster); err != nil {
			time.AfterFunc(verifyRetryDelay, func() { c.kcp.Enqueue(key) })
			return func() {}, Refusal("%v", err)
		}
	}

	reservation := &Holder{LogicalCluster: key.LogicalCluster}
	done = func() { c.holders[r].release(holder, reservation) }
	for backoff := conflictBackoff; ; {
		err = c.tryReserve(ctx, request{r, key}, holder, reservation, backoff.Steps > 0)
		if !errors.Is(err, errStale) || backoff.Steps == 0 {
			return done, err
		}
		select {
		case <-ctx.Done():
			backoff.Steps = 0
		case <-time.After(backoff.Step()):
		}
	}
}

// CheckDisk returns a refusal if a Cluster's workspace has no disk space left. The key is requeued when it has. What
// is then written may exceed the limit, because its size is not known beforehand.
func (c *Controller) CheckDisk(ctx context.Context, key kcpwatch.Key) error {
	done, err := c.Reserve(ctx, Disk, key, rand.Text())
	done()
	return err
}

// HasRoom reports whether a workspace's limits allow it more units of a Resource. It reserves nothing, and so is only
// for what can be given up again.
func (c *Controller) HasRoom(r Resource, workspace logicalcluster.Name, units int64) bool {
	c.countMu.Lock()
	defer c.countMu.Unlock()
	limits := c.limitsOn(request{r, kcpwatch.Key{LogicalCluster: workspace}})
	t, _ := c.tallyFor(r, workspace, limits)
	for i := range limits {
		limits[i].Max -= units - 1
	}
	return c.checkCapacity(t, r, workspace, limits) == nil
}

// tallyFor counts as much of a Resource as a workspace's limits need, and also returns the holders that it has counted.
// The caller holds countMu.
func (c *Controller) tallyFor(r Resource, workspace logicalcluster.Name, limits []Limit) (tally, map[string]Holder) {
	only := workspace // a default needs only the workspace's own holders
	if slices.ContainsFunc(limits, func(limit Limit) bool { return !limit.IsDefault() }) {
		only = ""
	}
	t, holders := newTally(), c.holders[r].list(only)
	t.addHolders(r, holders)
	c.sharedUsage.addOthers(t, only)
	if only.Empty() {
		t.sumTrees(c.paths)
	}
	return t, holders
}

// tryReserve is one attempt of Reserve. It leaves no reservation behind if it fails.
func (c *Controller) tryReserve(
	ctx context.Context, req request, holder string, reservation *Holder, willRetry bool,
) error {
	// The Policies are in the order of their names, which avoids a deadlock.
	locked := c.status.policiesToUpdate(c.limitsOn(req))
	var err error
	for _, p := range locked {
		var unlock func()
		if unlock, err = c.status.locks.LockContext(ctx, p.Name); err != nil {
			break
		}
		defer unlock()
	}

	updates, refusal := c.reserveInMemory(req, holder, reservation)
	if refusal != nil {
		return refusal
	}
	if err == nil {
		err = c.status.writeLocked(ctx, updates, locked)
	}
	// A wake goes ahead even if the write fails, unless the failure is a conflict that will be retried.
	if err == nil || (req.resource == Awake && (!willRetry || !errors.Is(err, errStale))) {
		return nil
	}
	c.holders[req.resource].release(holder, reservation)
	return fmt.Errorf("reserve capacity under a Policy: %w", err)
}

func (c *Controller) limitsOn(req request) []Limit {
	return c.limitsUnder(c.policies.List(), req.key.LogicalCluster).forResource(req.resource)
}

// reserveInMemory records a reservation, if there is capacity. It returns the status updates that tell other hosts of
// it.
func (c *Controller) reserveInMemory(
	req request, holder string, reservation *Holder,
) (updates []*v1alpha1.Policy, refusal error) {
	c.countMu.Lock()
	defer c.countMu.Unlock()
	r, workspace, limits := req.resource, req.key.LogicalCluster, c.limitsOn(req)
	t, holders := c.tallyFor(r, workspace, limits)
	if _, isHolder := holders[holder]; !isHolder {
		refusal = c.checkCapacity(t, r, workspace, limits)
		for _, p := range c.status.policiesToUpdate(limits) {
			published, current := p.Status.Hosts[c.hosts.Name()], t.byTree[p.Spec.Workspace].local
			*r.countIn(&published) = *r.countIn(&current) + r.unitsOf(*reservation)
			updates = append(updates, c.status.withUsage(p, published))
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if refusal != nil {
		c.refusals[req] = refusal
		return nil, refusal
	}
	delete(c.refusals, req)
	c.holders[r].reserve(holder, reservation)
	return updates, nil
}

// LastRefusal returns the refusal that Reserve last gave under a key, while that still holds.
func (c *Controller) LastRefusal(r Resource, key kcpwatch.Key) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refusals[request{r, key}]
}
