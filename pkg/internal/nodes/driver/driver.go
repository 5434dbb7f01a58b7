// Package driver is the interface between Slipway and whatever creates machines, like a cloud provider in the cluster
// autoscaler. The JSON of its types is the API of the exec driver, on which operators' programs rely.
package driver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"slipway.dev/slipway/pkg/internal/state"
)

// Driver creates and destroys machines. Its methods may be called concurrently, and be interrupted at any moment.
type Driver interface {
	// Create creates a machine that boots with userData. List has to show the machine from Create's first step on.
	Create(ctx context.Context, request Request, userData string) (Machine, error)
	// Destroy succeeds for a machine that does not exist.
	Destroy(ctx context.Context, request Request) error
	// List returns the machines of the request's Owner and Class.
	List(ctx context.Context, request Request) ([]Machine, error)
}

// Request identifies the machines that a call is about.
type Request struct {
	// Owner distinguishes this host's machines from all others.
	Owner string `json:"owner"`
	Class string `json:"class"`
	// Name is unique among the owner's machines. It is empty for List.
	Name string `json:"name,omitempty"`
	// ID is set for Destroy.
	ID string `json:"id,omitempty"`

	// The other fields are set for Create.
	Cluster  string `json:"cluster,omitempty"`
	Zone     string `json:"zone,omitempty"`
	MilliCPU int64  `json:"milliCPU,omitempty"`
	MemoryMB int64  `json:"memoryMB,omitempty"`
}

// Machine is a machine that a driver has created.
type Machine struct {
	ID        string                 `json:"id"`
	Name      string                 `json:"name,omitempty"`
	Addresses state.MachineAddresses `json:"addresses,omitzero"`
}

// List is what an exec driver's program prints for the verb list.
type List struct {
	Machines []Machine `json:"machines"`
}

// WithTimeout puts a timeout on each call to a Driver.
type WithTimeout struct {
	Driver  Driver
	Timeout time.Duration
}

func withTimeout[T any](ctx context.Context, d WithTimeout, verb string, call func(context.Context) (T, error),
) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	result, err := call(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("the driver's %s did not end within %s", verb, d.Timeout)
	}
	return result, err
}

// Create implements Driver.
func (d WithTimeout) Create(ctx context.Context, request Request, userData string) (Machine, error) {
	return withTimeout(ctx, d, "create", func(ctx context.Context) (Machine, error) {
		return d.Driver.Create(ctx, request, userData)
	})
}

// Destroy implements Driver.
func (d WithTimeout) Destroy(ctx context.Context, request Request) error {
	_, err := withTimeout(ctx, d, "destroy", func(ctx context.Context) (any, error) {
		return nil, d.Driver.Destroy(ctx, request)
	})
	return err
}

// List implements Driver.
func (d WithTimeout) List(ctx context.Context, request Request) ([]Machine, error) {
	return withTimeout(ctx, d, "list", func(ctx context.Context) ([]Machine, error) {
		return d.Driver.List(ctx, request)
	})
}
