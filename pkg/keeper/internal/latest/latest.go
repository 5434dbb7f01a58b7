// Package latest holds a value that one goroutine sets and others wait on. A slow reader skips values.
package latest

import (
	"context"
	"sync/atomic"
)

// Value holds the most recent value of type T. It is safe for concurrent use, and must be created with New.
type Value[T any] struct{ current atomic.Pointer[version[T]] }

type version[T any] struct {
	value    T
	replaced chan struct{}
}

// New returns a Value that holds value.
func New[T any](value T) *Value[T] {
	v := &Value[T]{}
	v.current.Store(&version[T]{value, make(chan struct{})})
	return v
}

// Load returns the current value.
func (v *Value[T]) Load() T { return v.current.Load().value }

// Get returns the current value, and a channel that is closed when the value is replaced.
func (v *Value[T]) Get() (T, <-chan struct{}) {
	current := v.current.Load()
	return current.value, current.replaced
}

// Set replaces the value.
func (v *Value[T]) Set(value T) {
	close(v.current.Swap(&version[T]{value, make(chan struct{})}).replaced)
}

// Await returns the first value for which condition is true. If ctx ends first, the error is its cause.
func (v *Value[T]) Await(ctx context.Context, condition func(T) bool) (T, error) {
	for {
		value, replaced := v.Get()
		if condition(value) {
			return value, nil
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			return value, context.Cause(ctx)
		}
	}
}

// CancelWhen returns a context that is canceled with cause, which may be nil, once a value meets the condition.
func (v *Value[T]) CancelWhen(ctx context.Context, condition func(T) bool, cause error,
) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		_, _ = v.Await(ctx, condition) // if ctx ends first, it keeps its own cause
		cancel(cause)
	}()
	return ctx, func() { cancel(nil) }
}
