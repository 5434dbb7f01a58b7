package k3s

import (
	"context"
	"time"
)

// The keeper removes a dead slot's leases, so no successor waits for one to run out. Long ones let k3s, which
// ends when it cannot renew one, ride out a busy host or a short outage of PostgreSQL.
const leaseDuration, renewDeadline = 60 * time.Second, 50 * time.Second

// A candidate waits for one to 2.2 periods between two tries, so one has come by tryPatience.
const standbyPeriod, tryPatience = time.Second, 3 * time.Second

// election returns the flags and the environment for the three leases of a slot.
//
// One period says both how often a candidate asks for the lead, and how often a leader renews it, and those
// renewals are most of what an idle cluster writes. A slot that starts alone has the lead at its first try, and
// can take its time. One that stands by has to notice soon that the other has gone.
func election(standby bool) (args, env []string) {
	period := 10 * time.Second
	ownPeriod := period
	if standby {
		period, ownPeriod = standbyPeriod, 2*time.Second
	}
	for _, component := range []string{"controller-manager", "scheduler"} {
		flag := "--kube-" + component + "-arg=leader-elect-"
		args = append(args, flag+"retry-period="+period.String(), flag+"renew-deadline="+renewDeadline.String(), flag+"lease-duration="+leaseDuration.String())
	}
	return args, []string{
		"CATTLE_ELECTION_RETRY_PERIOD=" + ownPeriod.String(),
		"CATTLE_ELECTION_RENEW_DEADLINE=" + renewDeadline.String(),
		"CATTLE_ELECTION_LEASE_DURATION=" + leaseDuration.String(),
	}
}

// CatchTry waits until the slot's controller manager next tries for the lead, and keeps the answer back until
// release is called. If the leader's lease has gone by then, that try succeeds, and no time is lost to a later one.
// Another's read of the lease is taken for that try, which costs no more than the wait for the next.
func (s *Slot) CatchTry(ctx context.Context) (release func()) {
	asked, release := s.store.Hold(leasePrefix + controllersLease)
	select {
	case <-asked:
	case <-time.After(tryPatience):
	case <-s.Done():
	case <-ctx.Done():
	}
	return release
}
