// Package backoff paces retries, such as the restarts of a process that keeps exiting.
package backoff

import (
	"context"
	"time"
)

const (
	initialDelay = 250 * time.Millisecond
	// stableAfter is how long a process has to run for its exit not to count as part of a crash loop.
	stableAfter = time.Minute
)

// Backoff is an exponential backoff. The first restart has no delay, and later delays double up to Max.
type Backoff struct {
	Max  time.Duration
	next time.Duration
}

// After records an exit, and returns the delay before restarting a process that ran this long.
func (b *Backoff) After(ran time.Duration) time.Duration {
	if ran >= stableAfter {
		b.Reset()
	}
	delay := b.next
	b.next = min(max(2*b.next, initialDelay), b.Max)
	return delay
}

// Reset forgets the failures so far.
func (b *Backoff) Reset() { b.next = 0 }

// Sleep waits for the delay. It returns false if ctx ends first.
func Sleep(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
}
