package spares

import (
	"maps"
	"slices"
	"time"

	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// recentWindow is several times what a refill takes, so a workspace that creates less often costs its neighbours
	// little.
	recentWindow = time.Minute
	// neighbourWindow is how long a workspace that has no cluster left is expected to ask for another.
	neighbourWindow = time.Hour
)

// demand holds the times of each workspace's latest creations, the oldest first.
type demand map[string][]time.Time

func (d demand) record(workspace string) {
	d[workspace] = append(d.recent(workspace), time.Now())
}

// recent returns the times that are within recentWindow.
func (d demand) recent(workspace string) []time.Time {
	return slices.DeleteFunc(slices.Clone(d[workspace]), func(t time.Time) bool { return time.Since(t) > recentWindow })
}

// isBusierThanANeighbour reports whether a workspace has lately created more clusters than another that uses the host.
// owners are those of the host's clusters.
func (d demand) isBusierThanANeighbour(workspace string, owners []state.Owner) bool {
	maps.DeleteFunc(d, func(_ string, times []time.Time) bool {
		return time.Since(times[len(times)-1]) > neighbourWindow
	})
	users := slices.Collect(maps.Keys(d))
	for _, owner := range owners {
		users = append(users, owner.LogicalCluster)
	}
	own := len(d.recent(workspace))
	return slices.ContainsFunc(users, func(other string) bool { return len(d.recent(other)) < own })
}
