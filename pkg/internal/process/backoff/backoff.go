// Package backoff paces the restarts of a process that keeps ending.
package backoff

import "time"

const (
	first = 250 * time.Millisecond
	// steady is how long a process has to run for its end not to count as part of a crash loop.
	steady = time.Minute
)

// Backoff gives no pause before the first restart, and then doubles it up to Max.
type Backoff struct {
	Max  time.Duration
	next time.Duration
}

// After returns the pause before restarting a process that ran this long.
func (b *Backoff) After(ran time.Duration) time.Duration {
	if ran >= steady {
		b.Reset()
	}
	pause := b.next
	b.next = min(max(2*b.next, first), b.Max)
	return pause
}

// Reset forgets the failures so far.
func (b *Backoff) Reset() { b.next = 0 }
