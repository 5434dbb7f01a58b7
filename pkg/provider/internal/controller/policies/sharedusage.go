package policies

import (
	"log/slog"
	"strings"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
)

// sharedUsage shares each host's usage of each workspace with the other hosts, in a record called <workspace>.<host>.
// The defaults, and the Policies with the scope EachChild, have no status in which to share it. On a single host,
// sharedUsage does nothing.
type sharedUsage struct {
	hosts   hosts.Registry
	records hosts.Records[v1alpha1.Usage]

	mu sync.Mutex
	// decoded has each record's content, by workspace and host.
	decoded map[logicalcluster.Name]map[string]v1alpha1.Usage
}

func newSharedUsage(registry hosts.Registry) *sharedUsage {
	u := &sharedUsage{hosts: registry, decoded: map[logicalcluster.Name]map[string]v1alpha1.Usage{}}
	u.records = hosts.SharedRecords[v1alpha1.Usage](registry, "usage", u.decode)
	return u
}

// decode copies a record into decoded.
func (u *sharedUsage) decode(name string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	prefix, host, _ := strings.Cut(name, ".")
	workspace := logicalcluster.Name(prefix)
	used, _ := u.records.Get(name)
	if used == nil {
		delete(u.decoded[workspace], host)
		if len(u.decoded[workspace]) == 0 {
			delete(u.decoded, workspace)
		}
		return
	}
	if u.decoded[workspace] == nil {
		u.decoded[workspace] = map[string]v1alpha1.Usage{}
	}
	u.decoded[workspace][host] = *used
}

// addOthers adds the other hosts' usage to a tally: that of one workspace, or of all if only is empty. A lost host's
// part is left out, because other hosts now own what it had.
func (u *sharedUsage) addOthers(t tally, only logicalcluster.Name) {
	u.mu.Lock()
	defer u.mu.Unlock()
	selected := u.decoded
	if !only.Empty() {
		selected = map[logicalcluster.Name]map[string]v1alpha1.Usage{only: u.decoded[only]}
	}
	for workspace, byHost := range selected {
		for host, used := range byHost {
			if host != u.hosts.Name() && u.hosts.Phase(host) == v1alpha1.HostReady {
				t.addRemote(workspace, used)
			}
		}
	}
}

// publish brings this host's records up to date with a tally of all workspaces, and deletes those of hosts that have
// been removed. It stops at the first failure, and leaves the rest to the next call.
func (u *sharedUsage) publish(t tally) {
	if u.records == nil {
		return
	}
	for name, used := range u.changes(t) {
		var err error
		if _, version := u.records.Get(name); used == (v1alpha1.Usage{}) {
			err = u.records.Delete(name)
		} else {
			err = u.records.Put(name, &used, version)
		}
		if err != nil {
			slog.Debug("share a workspace's usage", "record", name, "error", err)
			return
		}
		u.decode(name)
	}
}

// changes returns the records that have to be written. Those that have to be deleted are zero.
func (u *sharedUsage) changes(t tally) map[string]v1alpha1.Usage {
	u.mu.Lock()
	defer u.mu.Unlock()
	self, changes := u.hosts.Name(), map[string]v1alpha1.Usage{}
	for workspace, byHost := range u.decoded {
		for host := range byHost {
			_, isCounted := t.byWorkspace[workspace]
			if (host == self && !isCounted) || (u.hosts.Phase(host) == "" && u.hosts.OwnsKey(host)) {
				changes[workspace.String()+"."+host] = v1alpha1.Usage{}
			}
		}
	}
	for workspace, sum := range t.byWorkspace {
		if sum.local != u.decoded[workspace][self] {
			changes[workspace.String()+"."+self] = sum.local
		}
	}
	return changes
}
