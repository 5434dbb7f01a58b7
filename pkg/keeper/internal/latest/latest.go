// Package latest holds a value that one goroutine sets and others wait on. A slow reader skips values.
package latest

import (
	"context"
	"sync/atomic"
)

// Value is made by New.
type Value[T any] struct{ current atomic.Pointer[version[T]] }

type version[T any] struct {
	value    T
	replaced chan struct{}
}

// New returns a Value.
func New[T any](value T) *Value[T] {
	l := &Value[T]{}
	l.current.Store(&version[T]{value, make(chan struct{})})
	return l
}

// Get returns the value, and a channel that is closed when that is replaced.
func (l *Value[T]) Get() (T, <-chan struct{}) {
	v := l.current.Load()
	return v.value, v.replaced
}

// Set replaces the value.
func (l *Value[T]) Set(value T) {
	close(l.current.Swap(&version[T]{value, make(chan struct{})}).replaced)
}

// Await returns the first value that will do.
func (l *Value[T]) Await(ctx context.Context, willDo func(T) bool) (T, error) {
	for {
		value, replaced := l.Get()
		if willDo(value) {
			return value, nil
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			return value, context.Cause(ctx)
		}
	}
}
