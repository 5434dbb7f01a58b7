package machines

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// After a call of ListSoon, the interval between lists doubles from minListInterval to maxListInterval.
	minListInterval = 2 * time.Second
	maxListInterval = 5 * time.Minute
	// listLag is how long a cloud may take to list a machine that it has created.
	listLag = 30 * time.Second
)

// listing is one result of a driver's list.
type listing struct {
	started  time.Time
	owner    string
	machines []driver.Machine
}

// RunGarbageCollector compares the driver's machines with the Store until ctx ends. It destroys leaked machines, and
// calls onMissing for each record of which IsMissing is true.
func (c *Class) RunGarbageCollector(ctx context.Context, onMissing func(*state.Machine)) {
	for interval := minListInterval; ; interval = min(2*interval, maxListInterval) {
		if err := c.collectGarbage(ctx, onMissing); err != nil && ctx.Err() == nil {
			slog.Error("collect leaked machines", "class", c.Name, "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-c.listSoon:
			interval = minListInterval / 2
		case <-time.After(interval):
		}
	}
}

// ListSoon has the garbage collector list the machines now, and often for a while. It is called when something has gone
// wrong with one of the class's machines.
func (c *Class) ListSoon() { c.listSoon.Fire() }

func (c *Class) collectGarbage(ctx context.Context, onMissing func(*state.Machine)) error {
	owner, started := c.store.driverOwner(), time.Now()
	if owner == "" {
		return nil
	}
	listed, err := c.list(ctx, owner)
	if err != nil {
		return err
	}
	c.listings.Store(&[2]listing{c.listings.Load()[1], {started, owner, listed}})
	for _, m := range c.store.List(c.IsMissing) {
		onMissing(m)
	}

	// The Store is read after the list, and a machine has a record before it exists. So no new machine is unknown.
	unknown := slices.DeleteFunc(slices.Clone(listed), func(m driver.Machine) bool {
		return c.store.Tracks(m.Name, m.ID)
	})
	exempt, err := c.store.exemptAfterRestore(c.Name, unknown)
	if err != nil {
		return err
	}
	for _, m := range unknown {
		if !slices.Contains(exempt, m.Name) {
			slog.Warn("destroying a leaked machine", "class", c.Name, "machine", m.Name, "id", m.ID)
			err = errors.Join(err, c.destroy(ctx, owner, m.Name, m.ID))
		}
	}
	return err
}

// IsMissing reports whether the driver's last two lists should have held a machine, and did not.
func (c *Class) IsMissing(m *state.Machine) bool {
	last, since := c.listings.Load(), m.Since
	if m.Phase == v1alpha1.ClaimJoining {
		since = since.Add(listLag)
	}
	ours := m.Class == c.Name && (m.DriverOwner == "" || m.DriverOwner == last[1].owner)
	if !ours || m.ID == "" || !last[0].started.After(since) {
		return false
	}
	listed := slices.Concat(last[0].machines, last[1].machines)
	return !slices.ContainsFunc(listed, func(other driver.Machine) bool { return other.ID == m.ID })
}
