package hosts

import "time"

// leaseObserver decides by the local clock which Leases have expired, and counts only the time in which it could see
// them. So neither a skewed clock nor an outage of kcp makes a Lease expire.
type leaseObserver struct {
	lastObserved time.Time
	leases       map[string]observedLease
}

type observedLease struct {
	version string
	// since is when the Lease was first seen at that version.
	since time.Time
}

// reset starts every Lease's time anew, after a gap in the observations.
func (o *leaseObserver) reset() { o.leases = nil }

// observe takes the resource version of each host's Lease, which is "" if it has none, and returns the hosts whose
// Leases have expired.
func (o *leaseObserver) observe(now time.Time, versions map[string]string) (expired map[string]bool) {
	if now.Sub(o.lastObserved) > 2*renewInterval+renewInterval/2 {
		o.reset()
	}
	leases, expired := map[string]observedLease{}, map[string]bool{}
	for name, version := range versions {
		lease, known := o.leases[name]
		if !known || lease.version != version {
			lease = observedLease{version, now}
		}
		leases[name] = lease
		// The Lease was renewed some time before it was first seen.
		expired[name] = now.Sub(lease.since) >= leaseDuration-renewInterval/2
	}
	o.lastObserved, o.leases = now, leases
	return expired
}
