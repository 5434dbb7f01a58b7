package nodepools

import (
	"cmp"
	"log/slog"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
)

// With several hosts, each has every machine's record, and the one that tends a Cluster's name runs its fleet.
// A machine keeps the owner that the driver was first given, so only the host that has made it sweeps it.

// counted lists the installation's machines.
func (c *Controller) counted() map[string]policies.Holder {
	all := map[string]policies.Holder{}
	for _, m := range c.ledger.where(exists) {
		all[m.Name] = policies.Holder{In: keyOf(m).LogicalCluster, Elsewhere: !c.config.Hosts.OwnsCluster(keyOf(m))}
	}
	return all
}

// Join compares this host's records with the other hosts', once those are known.
func (c *Controller) Join() {
	if c.ledger.shared != nil {
		for _, m := range c.ledger.all() {
			c.hear(m.Name)
		}
	}
}

// hear follows another host's change to a machine.
func (c *Controller) hear(name string) {
	m, err := c.ledger.follow(name)
	if err != nil {
		slog.Error("share a machine's record", "machine", name, "error", err)
		time.AfterFunc(lookInterval, func() { c.hear(name) })
	} else if m != nil {
		c.nudge(keyOf(m), true)
	}
}

// follow makes this host's record of a machine match the shared one. If there is none, either another host has destroyed the
// machine or kcp has lost the record. So a machine that this host would sweep is shared again, and any other is forgotten.
func (l *ledger) follow(name string) (*state.Machine, error) {
	defer l.writes.Lock(name)()
	shared, version := l.shared.Get(name)
	own, listed := l.get(name)
	switch {
	case shared != nil:
		l.set(shared)
		return shared, l.dir.Machines().Save(shared)
	case !listed || version != "":
		return nil, nil
	case own.DriverOwner == "" || (own.DriverOwner == l.ownerName() && own.Phase != v1alpha1.ClaimDeleting && exists(&own)):
		if err := l.share(&own); err != nil {
			return nil, err
		}
		l.set(&own)
		return &own, l.dir.Machines().Save(&own)
	}
	l.unset(name)
	return &own, l.dir.Machines().Remove(&own)
}

// share is called under the machine's lock in writes.
func (l *ledger) share(m *state.Machine) error {
	if l.shared == nil {
		return nil
	}
	m.DriverOwner = cmp.Or(m.DriverOwner, l.ownerName())
	_, version := l.shared.Get(m.Name)
	return l.shared.Put(m.Name, m, version)
}
