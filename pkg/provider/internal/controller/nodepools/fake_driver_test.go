package nodepools

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/state"
)

// fakeDriver has machines that join a fakeCluster as soon as they are created.
type fakeDriver struct {
	cluster *fakeCluster
	// noJoin keeps new machines from joining.
	noJoin atomic.Bool

	mu sync.Mutex
	// machines holds the request that created each machine, by its name.
	machines map[string]driver.Request
	creates  []time.Time
	// faults holds the Driver that answers for a verb in this one's place.
	faults map[string]driver.Driver
}

// program returns the exec driver for a shell script.
func program(script string) driver.Driver { return driver.Exec{Command: []string{"sh", "-c", script}} }

// hangingDriver never finishes a Create.
type hangingDriver struct{ driver.Driver }

func (hangingDriver) Create(ctx context.Context, _ driver.Request, _ string) (driver.Machine, error) {
	<-ctx.Done()
	return driver.Machine{}, ctx.Err()
}

// setFault has fault answer for each of verbs. A nil fault ends that.
func (d *fakeDriver) setFault(fault driver.Driver, verbs ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, verb := range verbs {
		d.faults[verb] = fault
	}
}

// Create makes the machine even if a fault then fails the call.
func (d *fakeDriver) Create(ctx context.Context, request driver.Request, userData string) (driver.Machine, error) {
	d.mu.Lock()
	d.machines[request.Name] = request
	d.creates = append(d.creates, time.Now())
	fault := d.faults["create"]
	d.mu.Unlock()
	if fault != nil {
		return fault.Create(ctx, request, userData)
	}
	if !d.noJoin.Load() {
		d.cluster.join(request.Name, request.MilliCPU)
	}
	addresses := state.MachineAddresses{Internal: []string{"10.0.0.7"}}
	return driver.Machine{ID: "i-" + request.Name, Addresses: addresses}, nil
}

func (d *fakeDriver) Destroy(ctx context.Context, request driver.Request) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if fault := d.faults["destroy"]; fault != nil {
		return fault.Destroy(ctx, request)
	}
	if request.ID == "i-"+request.Name && request.Owner == d.machines[request.Name].Owner {
		delete(d.machines, request.Name)
	}
	return nil
}

func (d *fakeDriver) List(ctx context.Context, request driver.Request) (listed []driver.Machine, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if fault := d.faults["list"]; fault != nil {
		return fault.List(ctx, request)
	}
	for name, created := range d.machines {
		if created.Owner == request.Owner && created.Class == request.Class {
			listed = append(listed, driver.Machine{ID: "i-" + name, Name: name})
		}
	}
	return listed, nil
}

func (d *fakeDriver) names() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(d.machines))
}

func (d *fakeDriver) request(name string) driver.Request {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.machines[name]
}

// createIntervals returns the time between each Create and the next, in whole seconds.
func (d *fakeDriver) createIntervals() (seconds []int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, at := range d.creates[1:] {
		seconds = append(seconds, int(at.Sub(d.creates[i]).Seconds()))
	}
	return seconds
}

// leak adds a machine of which no host has a record, with the owner and the class of another.
func (d *fakeDriver) leak(name, like string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.machines[name] = d.machines[like]
}

// lose removes a machine behind the provider's back.
func (d *fakeDriver) lose(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.machines, name)
}
