package policies

import (
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Resource is something of which a workspace's usage is counted.
type Resource int

// These are the Resources. Disk is counted in MB.
const (
	Clusters Resource = iota
	Awake
	Nodes
	Snapshots
	Credentials
	Disk
	resourceCount
)

func (r Resource) limitName() v1alpha1.LimitName {
	return [resourceCount]v1alpha1.LimitName{
		v1alpha1.LimitClusters, v1alpha1.LimitAwakeClusters, v1alpha1.LimitNodes, v1alpha1.LimitSnapshots,
		v1alpha1.LimitCredentials, v1alpha1.LimitDiskMB,
	}[r]
}

// countIn returns the Resource's field of a Usage.
func (r Resource) countIn(u *v1alpha1.Usage) *int64 {
	return [resourceCount]*int64{&u.Clusters, &u.AwakeClusters, &u.Nodes, &u.Snapshots, &u.Credentials, &u.DiskMB}[r]
}

// minDiskMB is the least that a holder of Disk counts. It bounds the number of small deleted clusters, each of which
// also takes memory in kcp and in the provider.
const minDiskMB = 5

// Holder is what uses a Resource, such as a cluster, a machine or a snapshot. It uses one unit, except of Disk.
type Holder struct {
	// LogicalCluster is the holder's workspace.
	LogicalCluster logicalcluster.Name
	// OnOtherHost is true if another host owns the holder.
	OnOtherHost bool
	// IsSpare is true for a holder of Clusters that is a prepared spare.
	IsSpare bool
	// Bytes is the size of a holder of Disk.
	Bytes int64
}

func (r Resource) unitsOf(holder Holder) int64 {
	if r != Disk {
		return 1
	}
	return max(minDiskMB, Megabytes(holder.Bytes))
}

// Megabytes rounds a size up to millions of bytes.
func Megabytes(bytes int64) int64 { return (bytes + 1e6 - 1) / 1e6 }

// Holders lists holders of one Resource that this host knows of, each under a unique name. Unless workspace is empty,
// it may leave out those of other workspaces.
type Holders func(workspace logicalcluster.Name) map[string]Holder

// usage is the usage of a workspace, or of a tree of them.
type usage struct {
	// local is what this host owns, and remote is what the other hosts have last said that they own.
	local, remote v1alpha1.Usage
	// known counts every holder that this host knows of, wherever it is. It is more recent than remote, but only some
	// kinds of holders are known to every host.
	known v1alpha1.Usage
}

// total returns the usage of a Resource on all hosts.
func (u usage) total(r Resource) int64 {
	return max(*r.countIn(&u.local)+*r.countIn(&u.remote), *r.countIn(&u.known))
}

func (u usage) spares() int64 { return u.local.Spares + u.remote.Spares }

func addTo(sum *v1alpha1.Usage, part v1alpha1.Usage) {
	for r := range resourceCount {
		*r.countIn(sum) += *r.countIn(&part)
	}
	sum.Spares += part.Spares
}

// tally is the outcome of one count.
type tally struct {
	byWorkspace map[logicalcluster.Name]usage
	// byTree has the usage of each path, including that of the paths below it. It is empty until sumTrees is called.
	byTree map[string]usage
}

func newTally() tally { return tally{map[logicalcluster.Name]usage{}, map[string]usage{}} }

func (t tally) addHolders(r Resource, holders map[string]Holder) {
	for _, holder := range holders {
		sum := t.byWorkspace[holder.LogicalCluster]
		if !holder.OnOtherHost {
			*r.countIn(&sum.local) += r.unitsOf(holder)
		}
		if holder.IsSpare {
			sum.local.Spares++
		}
		*r.countIn(&sum.known) += r.unitsOf(holder)
		t.byWorkspace[holder.LogicalCluster] = sum
	}
}

func (t tally) addRemote(workspace logicalcluster.Name, used v1alpha1.Usage) {
	sum := t.byWorkspace[workspace]
	addTo(&sum.remote, used)
	t.byWorkspace[workspace] = sum
}

// sumTrees fills in byTree.
func (t tally) sumTrees(paths *pathCache) {
	for workspace, part := range t.byWorkspace {
		path, _ := paths.get(workspace)
		for ; path != ""; path = parentOf(path) {
			sum := t.byTree[path]
			addTo(&sum.local, part.local)
			addTo(&sum.remote, part.remote)
			addTo(&sum.known, part.known)
			t.byTree[path] = sum
		}
	}
}

// parentOf returns "" for a path with one segment. The path may be a tenant's claim, and logicalcluster.Path would make
// one that starts with "system:" its own parent.
func parentOf(path string) string { return path[:max(strings.LastIndex(path, ":"), 0)] }

// used returns how much counts against a workspace's limit on a Resource.
func (c *Controller) used(t tally, r Resource, workspace logicalcluster.Name, limit Limit) int64 {
	if limit.IsDefault() {
		return t.byWorkspace[workspace].total(r)
	}
	sum := t.byTree[limit.tree]
	if limit.isTotal() { // its status has the other hosts' reservations, so their records can add nothing
		return max(*r.countIn(c.status.withUsage(limit.policy, sum.local).Status.Used), *r.countIn(&sum.known))
	}
	return sum.total(r)
}

// checkCapacity returns the refusal of the first limit that does not allow one more unit of a Resource, or nil.
func (c *Controller) checkCapacity(t tally, r Resource, workspace logicalcluster.Name, limits []Limit) error {
	for _, limit := range limits {
		isForKeepers := r == Awake && limit.IsDefault()
		if used := c.used(t, r, workspace, limit); used >= limit.Max && !isForKeepers {
			return limit.refuse(used)
		}
	}
	return nil
}
