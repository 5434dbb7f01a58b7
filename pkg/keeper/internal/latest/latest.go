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
	l := &Value[T]{}
	l.current.Store(&version[T]{value, make(chan struct{})})
	return l
}

// Load returns the current value.
func (l *Value[T]) Load() T { return l.current.Load().value }

// Get returns the current value, and a channel that is closed when the value is replaced.
func (l *Value[T]) Get() (T, <-chan struct{}) {
	v := l.current.Load()
	return v.value, v.replaced
}

// Set replaces the value.
func (l *Value[T]) Set(value T) {
	close(l.current.Swap(&version[T]{value, make(chan struct{})}).replaced)
}

// Await returns the first value for which condition is true. If ctx ends first, the error is its cause.
func (l *Value[T]) Await(ctx context.Context, condition func(T) bool) (T, error) {
	for {
		value, replaced := l.Get()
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
func (l *Value[T]) CancelWhen(ctx context.Context, condition func(T) bool, cause error,
) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		_, _ = l.Await(ctx, condition) // if ctx ends first, it keeps its own cause
		cancel(cause)
	}()
	return ctx, func() { cancel(nil) }
}
