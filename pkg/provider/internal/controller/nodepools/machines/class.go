package machines

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"slipway.dev/slipway/pkg/internal/nodes/classes"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/process/trigger"
	"slipway.dev/slipway/pkg/internal/state"
)

// Class is one of the operator's node classes, with its driver. Its methods may be called at the same time.
type Class struct {
	classes.Class
	driver driver.Driver
	store  *Store

	listSoon trigger.Trigger
	// listings holds the garbage collector's last two successful lists, the older one first.
	listings atomic.Pointer[[2]listing]
}

// NewClass returns a Class whose machines are recorded in store.
func NewClass(class classes.Class, d driver.Driver, store *Store) *Class {
	c := &Class{Class: class, driver: d, store: store, listSoon: trigger.New()}
	c.listings.Store(&[2]listing{})
	return c
}

// Create asks the driver for a machine whose record is in the Store.
func (c *Class) Create(ctx context.Context, m state.Machine, zone, userData string) (driver.Machine, error) {
	return c.driver.Create(ctx, driver.Request{
		Owner: c.store.driverOwner(), Class: c.Name, Name: m.Name, Cluster: string(m.Cluster), Zone: zone,
		MilliCPU: c.Capacity.Cpu().MilliValue(), MemoryMB: c.Capacity.Memory().Value() >> 20,
	}, userData)
}

// Destroy destroys a machine. If the driver never gave the machine's id, Destroy finds it by its name.
func (c *Class) Destroy(ctx context.Context, m state.Machine) error {
	owner := cmp.Or(m.DriverOwner, c.store.driverOwner())
	if m.ID != "" {
		return c.destroy(ctx, owner, m.Name, m.ID)
	}
	defer c.ListSoon() // the machine may still appear
	all, err := c.list(ctx, owner)
	for _, listed := range all {
		if listed.Name == m.Name {
			err = errors.Join(err, c.destroy(ctx, owner, m.Name, listed.ID))
		}
	}
	return err
}

func (c *Class) list(ctx context.Context, owner string) ([]driver.Machine, error) {
	return c.driver.List(ctx, driver.Request{Owner: owner, Class: c.Name})
}

func (c *Class) destroy(ctx context.Context, owner, name, id string) error {
	return c.driver.Destroy(ctx, driver.Request{Owner: owner, Class: c.Name, Name: name, ID: id})
}
