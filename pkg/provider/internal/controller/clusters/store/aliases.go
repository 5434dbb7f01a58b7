package store

import (
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Aliases gives each DNS name of spec.tlsSANs to the first cluster of this host that asks for it.
type Aliases struct {
	names state.NameStore
	host  *state.Host

	mu      sync.Mutex
	holders map[string]state.ID
}

// Assign makes wanted a cluster's only aliases, and returns those that it got. Any number of clusters can have the same
// IP address.
func (a *Aliases) Assign(id state.ID, wanted []string) (granted []string, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for name, holder := range a.holders {
		if holder == id && !slices.Contains(wanted, name) {
			delete(a.holders, name)
			err = errors.Join(err, a.names.Unbind(state.Name(name), id))
		}
	}
	for _, name := range wanted {
		if net.ParseIP(name) == nil {
			if holder, taken := a.holders[name]; a.host.IsReservedName(name) || (taken && holder != id) {
				continue
			}
			a.holders[name] = id
			err = errors.Join(err, a.names.Bind(state.Name(name), id))
		}
		granted = append(granted, name)
	}
	return granted, err
}

// adopt gives a cluster the aliases in its record. That happens before any worker runs, so that a name stays with the
// cluster that had it.
func (a *Aliases) adopt(record *state.Cluster) {
	if record.Lifecycle != state.Active {
		return
	}
	isDefaultName := func(name string) bool { return strings.HasPrefix(name, string(record.ID)+".") }
	if _, err := a.Assign(record.ID, slices.DeleteFunc(slices.Clone(record.ServerNames), isDefaultName)); err != nil {
		slog.Error("bind a cluster's names", record.LogAttr(), "error", err)
	}
}

// Release frees a cluster's aliases and its object name. A failure is only logged, because a name that is left behind
// is harmless: its cluster refuses to start.
func (a *Aliases) Release(key kcpwatch.Key, id state.ID) {
	_, err := a.Assign(id, nil)
	if err := errors.Join(err, a.names.Unbind(ObjectName(key), id)); err != nil {
		slog.Error("free a cluster's names",
			"workspace", key.LogicalCluster, "cluster", key.Name, "id", id, "error", err)
	}
}
