package policies

import (
	"fmt"
	"maps"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Resource is something that a Policy counts.
type Resource int

// These are the Resources.
const (
	Clusters Resource = iota
	Awake
	Nodes
	Snapshots
	resourceCount
)

var resourceNames = [resourceCount]struct{ field, plural string }{
	Clusters:  {"maxClusters", "clusters"},
	Awake:     {"maxAwakeClusters", "awake clusters"},
	Nodes:     {"maxNodes", "nodes"},
	Snapshots: {"maxSnapshots", "snapshots"},
}

// limitIn returns a Policy's limit for the Resource, or nil.
func (r Resource) limitIn(p *v1alpha1.Policy) *int64 {
	return [resourceCount]*int64{p.Spec.MaxClusters, p.Spec.MaxAwakeClusters, p.Spec.MaxNodes, p.Spec.MaxSnapshots}[r]
}

// countIn returns the Resource's field of a Usage.
func (r Resource) countIn(u *v1alpha1.Usage) *int64 {
	return [resourceCount]*int64{&u.Clusters, &u.AwakeClusters, &u.Nodes, &u.Snapshots}[r]
}

// Holder is what uses one unit of a Resource: a cluster, a machine or a snapshot.
type Holder struct {
	// LogicalCluster is the holder's workspace.
	LogicalCluster logicalcluster.Name
	// OnOtherHost is true if another host owns the holder.
	OnOtherHost bool
}

// Holders lists the holders of one Resource that this host knows of, each under a unique name.
type Holders func() map[string]Holder

// usage holds two counts: local is what this host owns, and known is everything that it knows of.
type usage struct{ local, known v1alpha1.Usage }

// usageByPath has the usage of each workspace, including that of the workspaces below it.
type usageByPath map[string]usage

// addUsage counts a Resource's holders into total.
func (c *Controller) addUsage(total usageByPath, r Resource, holders map[string]Holder) {
	counts := map[Holder]int64{}
	for _, holder := range holders {
		counts[holder]++
	}
	for holder, count := range counts {
		// The parents are found by hand. The path may be a tenant's claim, and logicalcluster.Path would make one that
		// starts with "system:" its own parent.
		for path := c.paths.get(holder.LogicalCluster); path != ""; path = path[:max(strings.LastIndex(path, ":"), 0)] {
			sum := total[path]
			if !holder.OnOtherHost {
				*r.countIn(&sum.local) += count
			}
			*r.countIn(&sum.known) += count
			total[path] = sum
		}
	}
}

// withUsage returns a copy of a Policy whose status has local as this host's part. A lost host's part is left out,
// because other hosts now own what it had.
func (c *Controller) withUsage(p *v1alpha1.Policy, local v1alpha1.Usage) *v1alpha1.Policy {
	status := v1alpha1.PolicyStatus{Used: &v1alpha1.Usage{}, Hosts: map[string]v1alpha1.Usage{}}
	maps.Copy(status.Hosts, p.Status.Hosts)
	status.Hosts[c.hosts.Name()] = local
	maps.DeleteFunc(status.Hosts, func(host string, part v1alpha1.Usage) bool {
		return part == v1alpha1.Usage{} || c.hosts.Phase(host) != v1alpha1.HostReady
	})
	for _, part := range status.Hosts {
		for r := range resourceCount {
			*r.countIn(status.Used) += *r.countIn(&part)
		}
	}
	next := *p
	next.Status = status
	return &next
}

// checkCapacity returns the refusal of the first Policy that does not allow one more unit of a Resource, or nil.
func (c *Controller) checkCapacity(r Resource, policies []*v1alpha1.Policy, total usageByPath) error {
	for _, p := range policies {
		limit, sum := r.limitIn(p), total[p.Spec.Workspace]
		used := max(*r.countIn(c.withUsage(p, sum.local).Status.Used), *r.countIn(&sum.known))
		if limit == nil || used < *limit {
			continue
		}
		noun := resourceNames[r].plural
		if *limit == 1 {
			noun = strings.TrimSuffix(noun, "s")
		}
		return limitExceeded(p, resourceNames[r].field, fmt.Sprintf("at most %d %s", *limit, noun))
	}
	return nil
}
