package k3s

import (
	"bytes"
	"context"
	"errors"
	"time"

	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const (
	// Leases do not expire. The keeper runs every candidate, and deletes a slot's leases when the slot has ended. k3s
	// exits when a renewal misses its deadline, which would otherwise happen to a slot that is frozen in the middle of
	// one, and in a long outage of PostgreSQL.
	leaseDuration = 11 * 365 * 24 * time.Hour
	renewDeadline = 10 * 365 * 24 * time.Hour

	standbyRetryPeriod = time.Second
	// acquireTimeout covers the longest wait between two of a standby's attempts, which is 2.2 retry periods.
	acquireTimeout = 3 * time.Second

	controllerManagerLease = "kube-controller-manager"
)

// leaderLeases are the Leases in kube-system by which a slot's controllers elect a leader.
var leaderLeases = []string{"k3s", controllerManagerLease, "kube-scheduler", "k3s-cloud-controller-manager"}

// leaderElection returns the flags for the elections of Kubernetes' components, and the environment
// for k3s's own.
//
// The retry period sets both how often a candidate tries to acquire a lease and how often the leader renews it. The
// renewals are most of what an idle cluster writes. A slot that starts alone wins at its first attempt, so it can have
// a long period. A standby has to notice soon that the other slot has ended.
func leaderElection(standby bool) (args, env []string) {
	kubePeriod, k3sPeriod := 10*time.Second, 10*time.Second
	if standby {
		kubePeriod, k3sPeriod = standbyRetryPeriod, 2*time.Second
	}
	for _, component := range []string{controllerManagerArg, schedulerArg} {
		args = append(args,
			component+"leader-elect-retry-period="+kubePeriod.String())
	}
	// The cloud controller manager runs only for serviceLB.
	for _, component := range []string{controllerManagerArg, schedulerArg, cloudControllerArg} {
		args = append(args,
			component+"leader-elect-renew-deadline="+renewDeadline.String(),
			component+"leader-elect-lease-duration="+leaseDuration.String())
	}
	return args, []string{
		"CATTLE_ELECTION_RETRY_PERIOD=" + k3sPeriod.String(),
		"CATTLE_ELECTION_RENEW_DEADLINE=" + renewDeadline.String(),
		"CATTLE_ELECTION_LEASE_DURATION=" + leaseDuration.String(),
	}
}

// HoldLeaseAttempt waits for the controller manager's next attempt to acquire its lease, and holds the datastore's
// answer until release is called. If the old leader's lease is deleted in between, the attempt succeeds, which saves a
// retry period. Another client's read of the lease is mistaken for the attempt, which costs only that period.
func (s *Slot) HoldLeaseAttempt(ctx context.Context) (release func()) {
	attempted, release := s.store.Hold(systemLeasesPrefix + controllerManagerLease)
	select {
	case <-attempted:
	case <-time.After(acquireTimeout):
	case <-s.Done():
	case <-ctx.Done():
	}
	return release
}

// DeleteLeases deletes the leader leases that a slot held when it ended. It leaves the other slot's alone.
func DeleteLeases(ctx context.Context, store *datastore.Store, slot string) (err error) {
	heldBySlot := func(lease []byte) bool { return bytes.Contains(lease, []byte(hostname(slot))) }
	for _, name := range leaderLeases {
		err = errors.Join(err, store.DeleteIf(ctx, systemLeasesPrefix+name, heldBySlot))
	}
	return err
}
