// Package activity tracks who uses a cluster. The proxy reports requests to it, and the lifecycle asks it whether the
// cluster is idle.
package activity

import (
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/state"
)

// Tracker counts the open requests of each user. It is safe for concurrent use.
type Tracker struct {
	mu   sync.Mutex
	open map[string]int
	// unverified counts the open requests whose token the apiserver has not accepted yet.
	unverified          int
	lastUse             state.Use
	lastProviderRequest time.Time
	sleepableSince      time.Time
}

// NewTracker returns a Tracker that starts from the last use that the previous keeper recorded.
func NewTracker(lastUse state.Use) *Tracker {
	return &Tracker{open: map[string]int{}, lastUse: lastUse}
}

// Begin counts a request of user until end is called.
func (t *Tracker) Begin(user string) (end func()) {
	t.add(user, 1)
	return func() { t.add(user, -1) }
}

// Touch records that user has used the cluster just now.
func (t *Tracker) Touch(user string) { t.add(user, 0) }

func (t *Tracker) add(user string, delta int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.open[user] += delta
	if t.open[user] == 0 {
		delete(t.open, user)
	}
	t.lastUse = state.Use{At: time.Now(), By: user}
}

// KeepAwake keeps the cluster from being idle until end is called, but does not change its last use. So a
// client with an invalid token cannot reset the idle timeout.
func (t *Tracker) KeepAwake() (end func()) {
	t.addUnverified(1)
	return func() { t.addUnverified(-1) }
}

func (t *Tracker) addUnverified(delta int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unverified += delta
}

// LastUse returns the last use. While users have requests open, that is now, by the user with the most requests.
func (t *Tracker) LastUse() state.Use {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.open) == 0 {
		return t.lastUse
	}
	use := state.Use{At: time.Now()}
	for user, count := range t.open {
		if most := t.open[use.By]; count > most || (count == most && user < use.By) {
			use.By = user
		}
	}
	return use
}

// SetSleepableSince records the time from which the cluster may sleep if nobody uses it. The zero time means that the
// cluster cannot sleep now, whether it is used or not.
func (t *Tracker) SetSleepableSince(since time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sleepableSince = since
}

// IdleSince returns when the cluster became idle. It returns the zero time if the cluster is in use, or cannot sleep
// now.
func (t *Tracker) IdleSince() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.sleepableSince.IsZero() || len(t.open) > 0 || t.unverified > 0:
		return time.Time{}
	case t.lastUse.At.After(t.sleepableSince):
		return t.lastUse.At
	}
	return t.sleepableSince
}

// RecordProviderRequest records a request of the provider, which does not count as use.
func (t *Tracker) RecordProviderRequest() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastProviderRequest = time.Now()
}

// LastProviderRequest returns when the provider last sent a request, or the zero time.
func (t *Tracker) LastProviderRequest() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lastProviderRequest
}
