package policies

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Resource is something that a Policy counts.
type Resource int

// The Resources.
const (
	Clusters Resource = iota
	Awake
	Nodes
	Snapshots
	resources
)

var kinds = [resources]struct {
	field, noun string
	limit       func(v1alpha1.PolicySpec) *int64
	count       func(*v1alpha1.Usage) *int64
}{
	Clusters:  {"maxClusters", "clusters", func(s v1alpha1.PolicySpec) *int64 { return s.MaxClusters }, func(u *v1alpha1.Usage) *int64 { return &u.Clusters }},
	Awake:     {"maxAwakeClusters", "awake clusters", func(s v1alpha1.PolicySpec) *int64 { return s.MaxAwakeClusters }, func(u *v1alpha1.Usage) *int64 { return &u.AwakeClusters }},
	Nodes:     {"maxNodes", "nodes", func(s v1alpha1.PolicySpec) *int64 { return s.MaxNodes }, func(u *v1alpha1.Usage) *int64 { return &u.Nodes }},
	Snapshots: {"maxSnapshots", "snapshots", func(s v1alpha1.PolicySpec) *int64 { return s.MaxSnapshots }, func(u *v1alpha1.Usage) *int64 { return &u.Snapshots }},
}

type reservation struct{ in logicalcluster.Name }

// held returns a Resource's holders, with those that only have a reservation yet.
func (c *Controller) held(r Resource) map[string]Holder {
	// First: a reservation ends only after its holder is listed.
	c.mu.Lock()
	reserved := maps.Clone(c.reserved[r])
	c.mu.Unlock()
	held := c.holders[r]()
	for holder, one := range reserved {
		if _, listed := held[holder]; listed {
			c.release(r, holder, one)
		}
		held[holder] = Holder{In: one.in}
	}
	return held
}

func (c *Controller) release(r Resource, holder string, one *reservation) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reserved[r][holder] == one {
		delete(c.reserved[r], holder)
	}
}

// tally holds what there is under each path, with all that is below that.
type tally map[string]*counts

// counts holds in own what this host tends, and in known all that it knows of.
type counts struct{ own, known v1alpha1.Usage }

func (c *Controller) tally(t tally, r Resource, held map[string]Holder) {
	alike := map[Holder]int64{}
	for _, holder := range held {
		alike[holder]++
	}
	for holder, n := range alike {
		path := c.paths.of(holder.In)
		for at, more := logicalcluster.NewPath(path), path != ""; more; at, more = at.Parent() {
			under := cmp.Or(t[at.String()], &counts{})
			t[at.String()] = under
			if !holder.Elsewhere {
				*kinds[r].count(&under.own) += n
			}
			*kinds[r].count(&under.known) += n
		}
	}
}

// statusWith returns a Policy's status with own as this host's part. A lost host's part is left out, as others now tend what
// it had.
func (c *Controller) statusWith(p *v1alpha1.Policy, own v1alpha1.Usage) v1alpha1.PolicyStatus {
	status := v1alpha1.PolicyStatus{Used: &v1alpha1.Usage{}, Hosts: map[string]v1alpha1.Usage{}}
	maps.Copy(status.Hosts, p.Status.Hosts)
	status.Hosts[c.hosts.Name()] = own
	maps.DeleteFunc(status.Hosts, func(host string, part v1alpha1.Usage) bool {
		return part == v1alpha1.Usage{} || c.hosts.Phase(host) != v1alpha1.HostReady
	})
	for _, part := range status.Hosts {
		for _, kind := range kinds {
			*kind.count(status.Used) += *kind.count(&part)
		}
	}
	return status
}

func (t tally) of(p *v1alpha1.Policy) *counts { return cmp.Or(t[p.Spec.Workspace], &counts{}) }

// full returns the refusal of the first Policy that has no room for one more of a Resource, or nil.
func (c *Controller) full(r Resource, policies []*v1alpha1.Policy, t tally) error {
	for _, p := range policies {
		used := max(*kinds[r].count(c.statusWith(p, t.of(p).own).Used), *kinds[r].count(&t.of(p).known))
		if limit := kinds[r].limit(p.Spec); limit != nil && used >= *limit {
			noun := kinds[r].noun
			if *limit == 1 {
				noun = strings.TrimSuffix(noun, "s")
			}
			return Refusal("%s", allows(p, kinds[r].field, fmt.Sprintf("at most %d %s", *limit, noun)))
		}
	}
	return nil
}

// Reserve reserves one more of a Resource for holder, under a Cluster's key. If IsRefusal is true of its error, the key is
// requeued when there is room. The caller calls done, even after an error, once the holder is listed or will not be.
//
// A wake does not depend on kcp: while kcp is down, the last known counts decide.
func (c *Controller) Reserve(ctx context.Context, r Resource, key kcpwatch.Key, holder string) (done func(), err error) {
	done = func() {}
	if len(c.all()) == 0 {
		return done, nil
	}
	if r != Awake {
		if err := c.paths.prove(ctx, key.LogicalCluster); err != nil {
			time.AfterFunc(proofPause, func() { c.kcp.Enqueue(key) })
			return done, Refusal("%v", err)
		}
	}
	for backoff := conflictBackoff; ; {
		done, err = c.reserveOnce(ctx, r, key, holder, backoff.Steps > 0)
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

// conflictBackoff spaces a reservation's retries, over 1.3 to 2.6 s in all. Other reservations go ahead meanwhile.
var conflictBackoff = wait.Backoff{Duration: 5 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 8}

func (c *Controller) reserveOnce(
	ctx context.Context, r Resource, key kcpwatch.Key, holder string, willRetry bool,
) (done func(), err error) {
	locked := c.policiesToUpdate(r, covering(c.all(), c.paths.of(key.LogicalCluster)))
	unlock, err := c.lockStatuses(ctx, locked)
	defer unlock()
	done, updates, refusal := c.reserveInMemory(r, key, holder)
	if refusal != nil {
		return done, refusal
	}
	if err == nil {
		err = c.updateLocked(ctx, updates, locked)
	}
	// A wake goes ahead even if the write fails, unless the failure is a conflict that will be retried.
	if err != nil && (r != Awake || (willRetry && errors.Is(err, errStale))) {
		done()
		return done, fmt.Errorf("reserve room under a Policy: %w", err)
	}
	return done, nil
}

// policiesToUpdate returns the Policies that limit r, whose status must record a new holder. It returns nil on a lone host.
func (c *Controller) policiesToUpdate(r Resource, policies []*v1alpha1.Policy) []*v1alpha1.Policy {
	if !c.hosts.MultiHost() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(policies), func(p *v1alpha1.Policy) bool { return kinds[r].limit(p.Spec) == nil })
}

// reserveInMemory reserves room for holder, if there is any. It returns the status updates that tell other hosts of it.
func (c *Controller) reserveInMemory(r Resource, key kcpwatch.Key, holder string) (done func(), updates []*v1alpha1.Policy, refusal error) {
	c.counting.Lock()
	defer c.counting.Unlock()
	held := c.held(r)
	if _, has := held[holder]; !has {
		t, policies := tally{}, covering(c.all(), c.paths.of(key.LogicalCluster))
		c.tally(t, r, held)
		refusal = c.full(r, policies, t)
		for _, p := range c.policiesToUpdate(r, policies) {
			own := p.Status.Hosts[c.hosts.Name()]
			*kinds[r].count(&own) = *kinds[r].count(&t.of(p).own) + 1
			updates = append(updates, c.withUsage(p, own))
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if refusal != nil {
		c.waiting[r][key] = refusal
		return func() {}, nil, refusal
	}
	delete(c.waiting[r], key)
	one := &reservation{key.LogicalCluster}
	c.reserved[r][holder] = one
	return func() { c.release(r, holder, one) }, updates, nil
}

// LastRefusal returns the refusal that Reserve last gave under a key, while that still holds.
func (c *Controller) LastRefusal(r Resource, key kcpwatch.Key) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waiting[r][key]
}
