package policies

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/process/semaphores"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
)

// writeTimeout is short, because a user's request may be waiting for a wake.
const writeTimeout = 3 * time.Second

var errStale = errors.New("the Policy has changed")

// statusWriter writes this host's usage into the Policies' status.
type statusWriter struct {
	hosts    hosts.Registry
	client   kube.Client[v1alpha1.Policy]
	policies *kube.Cache[v1alpha1.Policy]
	// locks has one lock per Policy, held from a count until that count is written. Take it before countMu.
	locks semaphores.Locks
}

// updateFor returns a copy of a Policy with this host's current usage, or nil if its status has that already.
func (w *statusWriter) updateFor(p *v1alpha1.Policy, total tally) *v1alpha1.Policy {
	next := p
	if isTotal(p) {
		next = w.withUsage(p, total.byTree[p.Spec.Workspace].local)
	} else if w.hosts.OwnsKey(p.Name) {
		next = withHighestUsage(p, w.policies.List(), total)
	}
	if equality.Semantic.DeepEqual(next.Status, p.Status) {
		return nil
	}
	return next
}

// policiesToUpdate returns the Policies whose status has to record a new holder. A single host has none.
func (w *statusWriter) policiesToUpdate(limits []Limit) (policies []*v1alpha1.Policy) {
	for _, limit := range limits {
		if w.hosts.MultiHost() && limit.isTotal() {
			policies = append(policies, limit.policy)
		}
	}
	return policies
}

// writeLocked writes the status of each of updates. It returns errStale for one that is not among locked, which is a
// Policy that has gained a limit since the locks were taken.
func (w *statusWriter) writeLocked(ctx context.Context, updates, locked []*v1alpha1.Policy) error {
	for _, p := range updates {
		if !slices.ContainsFunc(locked, func(other *v1alpha1.Policy) bool { return other.Name == p.Name }) {
			return errStale
		}
		if err := w.write(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// write writes a Policy's status. If the Policy has changed since it was read, it refreshes the cache and
// returns errStale.
func (w *statusWriter) write(ctx context.Context, p *v1alpha1.Policy) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, err := w.policies.Assume(w.client.Update(ctx, p, "status"))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return errors.Join(errStale, w.policies.Refresh(ctx))
	}
	return err
}

// withUsage returns a copy of a Policy whose status has local as this host's part. A lost host's part is left out,
// because other hosts now own what it had.
func (w *statusWriter) withUsage(p *v1alpha1.Policy, local v1alpha1.Usage) *v1alpha1.Policy {
	status := v1alpha1.PolicyStatus{Used: &v1alpha1.Usage{}, Hosts: map[string]v1alpha1.Usage{}}
	maps.Copy(status.Hosts, p.Status.Hosts)
	status.Hosts[w.hosts.Name()] = local
	maps.DeleteFunc(status.Hosts, func(host string, part v1alpha1.Usage) bool {
		return part == v1alpha1.Usage{} || w.hosts.Phase(host) != v1alpha1.HostReady
	})
	for _, part := range status.Hosts {
		addTo(status.Used, part)
	}
	next := *p
	next.Status = status
	return &next
}

// withHighestUsage returns a copy of a Policy with the scope EachChild, whose status has the highest usage of a child.
// It leaves out a child's usage of a Resource for which that child has a Policy of its own.
func withHighestUsage(p *v1alpha1.Policy, all []*v1alpha1.Policy, t tally) *v1alpha1.Policy {
	next := *p
	next.Status = v1alpha1.PolicyStatus{Used: &v1alpha1.Usage{}}
	for path, sum := range t.byTree {
		if parentOf(path) != p.Spec.Workspace {
			continue
		}
		for r := range resourceCount {
			isException := func(other *v1alpha1.Policy) bool {
				return isTotal(other) && other.Spec.Workspace == path && numberIn(&other.Spec, r.limitName()) != nil
			}
			highest := r.countIn(next.Status.Used)
			if sum.total(r) > *highest && !slices.ContainsFunc(all, isException) {
				*highest = sum.total(r)
			}
		}
	}
	return &next
}
