package spares

import (
	"maps"
	"slices"
	"time"

	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// burstWindow is several times what a refill takes, so creations that are further apart do not need a spare each.
	burstWindow = time.Minute
	// demandWindow is how long a burst is expected to come again.
	demandWindow = 4 * time.Hour
	// neighbourWindow is how long a workspace that has no cluster left is expected to ask for another.
	neighbourWindow = time.Hour
	// maxHistory bounds a history's memory. It is far above any pool's size.
	maxHistory = 10_000
)

// history holds the times of the latest creations, the oldest first.
type history []time.Time

// since returns the part of the history that is at most this old.
func (h history) since(age time.Duration) history {
	first, _ := slices.BinarySearchFunc(h, time.Now().Add(-age), time.Time.Compare)
	return h[first:]
}

// plusOne returns the history with a creation now, and without those that no longer matter.
func (h history) plusOne() history {
	h = append(h.since(demandWindow), time.Now())
	return h[max(len(h)-maxHistory, 0):]
}

// largestBurst returns the most creations that any burstWindow within the demandWindow has had.
func (h history) largestBurst() (most int) {
	h = h.since(demandWindow)
	first := 0
	for last, t := range h {
		for t.Sub(h[first]) > burstWindow {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}

// byWorkspace holds the history of each workspace.
type byWorkspace map[string]history

// isBusierThanANeighbour reports whether a workspace has lately created more clusters than another that uses the host.
// owners are those of the host's clusters.
func (d byWorkspace) isBusierThanANeighbour(workspace string, owners []state.Owner) bool {
	maps.DeleteFunc(d, func(_ string, h history) bool { return len(h.since(neighbourWindow)) == 0 })
	users := slices.Collect(maps.Keys(d))
	for _, owner := range owners {
		users = append(users, owner.LogicalCluster)
	}
	own := len(d[workspace].since(burstWindow))
	return slices.ContainsFunc(users, func(other string) bool { return len(d[other].since(burstWindow)) < own })
}
