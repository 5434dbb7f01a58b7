package hosts

import "time"

// watchman judges Leases by its own clock, and counts only the time in which it has seen them. So neither
// skewed clocks nor an outage of kcp make one run out.
type watchman struct {
	// looked is when it last saw the Leases. still holds since when each has been at its version.
	looked time.Time
	still  map[string]sighting
}

type sighting struct {
	version string
	since   time.Time
}

// look takes the version of each host's Lease, which is "" if there is none, and returns those that have run out.
func (w *watchman) look(now time.Time, versions map[string]string) (expired map[string]bool) {
	if now.Sub(w.looked) > 2*renewInterval+renewInterval/2 {
		w.still = nil
	}
	still, expired := map[string]sighting{}, map[string]bool{}
	for name, version := range versions {
		still[name] = w.still[name]
		if still[name].since.IsZero() || still[name].version != version {
			still[name] = sighting{version, now}
		}
		expired[name] = now.Sub(still[name].since) >= leaseDuration-renewInterval/2 // it has stood since before it was first seen
	}
	w.looked, w.still = now, still
	return expired
}
