package policies

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// writeTimeout is short, as a request may wait for a wake.
const writeTimeout = 3 * time.Second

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

// full returns the refusal of the first Policy that has no room for one more of a Resource, or "".
func (c *Controller) full(r Resource, policies []*v1alpha1.Policy, t tally) string {
	for _, p := range policies {
		used := max(*kinds[r].count(c.statusWith(p, t.of(p).own).Used), *kinds[r].count(&t.of(p).known))
		if limit := kinds[r].limit(p.Spec); limit != nil && used >= *limit {
			noun := kinds[r].noun
			if *limit == 1 {
				noun = strings.TrimSuffix(noun, "s")
			}
			return allows(p, kinds[r].field, fmt.Sprintf("at most %d %s", *limit, noun))
		}
	}
	return ""
}

func (c *Controller) write(ctx context.Context, p *v1alpha1.Policy, status v1alpha1.PolicyStatus) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	next, client := p.DeepCopy(), kube.Policies.On(c.kcp.HomeClient())
	next.Status = status
	_, err := c.policies.Wrote(client.Update(ctx, next, "status"))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return errors.Join(errStale, c.policies.Refresh(ctx))
	}
	return err
}

var errStale = errors.New("the Policy has changed")

// Reserve makes room for one more holder of a Resource, under a Cluster's name, or says why there is none. That
// name is then touched when there is. The caller calls done once the holder is listed, or will not be.
//
// A wake needs no kcp: without one, it goes by what is known.
func (c *Controller) Reserve(ctx context.Context, r Resource, key kcpwatch.Key, holder string) (done func(), refusal string, err error) {
	done = func() {}
	if len(c.all()) == 0 {
		return done, "", nil
	}
	if r != Awake {
		if doubt := c.paths.prove(ctx, key.LogicalCluster); doubt != "" {
			time.AfterFunc(proofPause, func() { c.kcp.Touch(key) })
			return done, doubt, nil
		}
	}
	for backoff := conflictBackoff; ; {
		done, refusal, err = c.reserveOnce(ctx, r, key, holder, backoff.Steps > 0)
		if !errors.Is(err, errStale) || backoff.Steps == 0 {
			return done, refusal, err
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
) (done func(), refusal string, err error) {
	done = func() {}
	c.counting.Lock()
	defer c.counting.Unlock()
	refusal, err = c.tryToReserve(ctx, r, key, holder)
	if err != nil && (r != Awake || (willRetry && errors.Is(err, errStale))) {
		return done, "", fmt.Errorf("reserve room under a Policy: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if refusal != "" {
		c.waiting[r][key] = refusal
		return done, refusal, nil
	}
	delete(c.waiting[r], key)
	one := &reservation{key.LogicalCluster}
	c.reserved[r][holder] = one
	return func() { c.release(r, holder, one) }, "", nil
}

func (c *Controller) tryToReserve(ctx context.Context, r Resource, key kcpwatch.Key, holder string) (refusal string, err error) {
	held, t, policies := c.held(r), tally{}, covering(c.all(), c.paths.of(key.LogicalCluster))
	if _, has := held[holder]; has {
		return "", nil
	}
	c.tally(t, r, held)
	if refusal := c.full(r, policies, t); refusal != "" || !c.hosts.Shared() {
		return refusal, nil
	}
	for _, p := range policies {
		if kinds[r].limit(p.Spec) == nil {
			continue
		}
		own := p.Status.Hosts[c.hosts.Name()]
		*kinds[r].count(&own) = *kinds[r].count(&t.of(p).own) + 1
		if err := c.write(ctx, p, c.statusWith(p, own)); err != nil {
			return "", err
		}
	}
	return "", nil
}

// Refusal returns why Reserve has last refused, while that holds.
func (c *Controller) Refusal(r Resource, key kcpwatch.Key) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waiting[r][key]
}

// recount writes this host's counts, and touches those whose refusal no longer holds.
func (c *Controller) recount(ctx context.Context) {
	if !c.hosts.Acts() {
		return
	}
	c.counting.Lock()
	defer c.counting.Unlock()
	all, t := c.all(), tally{}
	if len(all) > 0 {
		for r := range resources {
			c.tally(t, r, c.held(r))
		}
	}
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
	for _, p := range all {
		if status := c.statusWith(p, t.of(p).own); !equality.Semantic.DeepEqual(status, p.Status) {
			if err := c.write(ctx, p, status); err != nil && !errors.Is(err, errStale) {
				slog.Debug("write a Policy's status", "policy", p.Name, "error", err) // the Lease's failure says that kcp is away
				return
			}
		}
	}
}
