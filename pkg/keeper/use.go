package keeper

import (
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/state"
)

// use knows who keeps a cluster awake. The zero value is ready.
type use struct {
	mu   sync.Mutex
	open map[string]int
	last state.Use
	// unknown counts the requests with a token, which may turn out to be use.
	unknown int
}

// begin counts a request until end is called.
func (u *use) begin(user string) (end func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.open == nil {
		u.open = map[string]int{}
	}
	u.open[user]++
	u.last = state.Use{At: time.Now(), By: user}
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if u.open[user]--; u.open[user] == 0 {
			delete(u.open, user)
		}
		u.last = state.Use{At: time.Now(), By: user}
	}
}

// undecided keeps the cluster from sleeping until end is called, and leaves no trace.
func (u *use) undecided() (end func()) {
	add := func(n int) {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.unknown += n
	}
	add(1)
	return func() { add(-1) }
}

// latest returns the last use. With requests open, that is now, by the user who has most of them.
func (u *use) latest() (last state.Use, busy bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.open) == 0 {
		return u.last, u.unknown > 0
	}
	last.At = time.Now()
	for user, count := range u.open {
		if most := u.open[last.By]; count > most || (count == most && user < last.By) {
			last.By = user
		}
	}
	return last, true
}
