// Package driver is the seam between Slipway and whatever makes machines. Its types are, as JSON, the
// contract of the exec driver, and so a promise to operators' programs.
package driver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"slipway.dev/slipway/pkg/internal/state"
)

// Driver makes machines. Its methods may be called at the same time, and be cut short at any moment.
type Driver interface {
	// Create makes a machine that boots with userData. From its first step on, List has to show it.
	Create(ctx context.Context, request Request, userData string) (Machine, error)
	// Destroy succeeds for a machine that does not exist.
	Destroy(ctx context.Context, request Request) error
	// List returns the machines of the request's Owner and Class.
	List(ctx context.Context, request Request) ([]Machine, error)
}

// Request says which machine is meant.
type Request struct {
	// Owner tells this host's machines from all others.
	Owner string `json:"owner"`
	Class string `json:"class"`
	// Name is unique among the owner's machines. List has none.
	Name string `json:"name,omitempty"`
	// ID is for Destroy.
	ID string `json:"id,omitempty"`

	// The rest is for Create.
	Cluster  string `json:"cluster,omitempty"`
	Zone     string `json:"zone,omitempty"`
	MilliCPU int64  `json:"milliCPU,omitempty"`
	MemoryMB int64  `json:"memoryMB,omitempty"`
}

// Machine is one that exists.
type Machine struct {
	ID        string                 `json:"id"`
	Name      string                 `json:"name,omitempty"`
	Addresses state.MachineAddresses `json:"addresses,omitzero"`
}

// List is the answer of a program's list.
type List struct {
	Machines []Machine `json:"machines"`
}

// Bounded gives each of a Driver's calls so long.
type Bounded struct {
	Driver
	Timeout time.Duration
}

func bounded[T any](ctx context.Context, b Bounded, verb string, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	answer, err := call(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("the driver's %s did not end within %s", verb, b.Timeout)
	}
	return answer, err
}

// Create implements Driver.
func (b Bounded) Create(ctx context.Context, request Request, userData string) (Machine, error) {
	return bounded(ctx, b, "create", func(ctx context.Context) (Machine, error) { return b.Driver.Create(ctx, request, userData) })
}

// Destroy implements Driver.
func (b Bounded) Destroy(ctx context.Context, request Request) error {
	_, err := bounded(ctx, b, "destroy", func(ctx context.Context) (any, error) { return nil, b.Driver.Destroy(ctx, request) })
	return err
}

// List implements Driver.
func (b Bounded) List(ctx context.Context, request Request) ([]Machine, error) {
	return bounded(ctx, b, "list", func(ctx context.Context) ([]Machine, error) { return b.Driver.List(ctx, request) })
}
