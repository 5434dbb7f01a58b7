package keeper

import "sync/atomic"

// latest holds a value that one goroutine sets and others wait on. A slow reader skips values.
type latest[T any] struct{ current atomic.Pointer[version[T]] }

type version[T any] struct {
	value    T
	replaced chan struct{}
}

func newLatest[T any](value T) *latest[T] {
	l := &latest[T]{}
	l.current.Store(&version[T]{value, make(chan struct{})})
	return l
}

// get returns the value, and a channel that is closed when that is replaced.
func (l *latest[T]) get() (T, <-chan struct{}) {
	v := l.current.Load()
	return v.value, v.replaced
}

func (l *latest[T]) set(value T) {
	close(l.current.Swap(&version[T]{value, make(chan struct{})}).replaced)
}
