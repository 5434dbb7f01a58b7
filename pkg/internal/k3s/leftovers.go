package k3s

import (
	"bytes"
	"context"
	"errors"

	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const bootstrapPrefix, leasePrefix = "/bootstrap/", "/registry/leases/kube-system/"

const controllersLease = "kube-controller-manager"

var leaderLeases = []string{"k3s", controllersLease, "kube-scheduler", "k3s-cloud-controller-manager"}

// ClearLeftovers removes what a dead slot left in the datastore, and the next one would wait out:
// its leader leases, and the lock of a first start that did not finish. No slot may be running.
//
// It also takes back the right to write ExternalSecrets that the first release gave to editors. The bridge would do
// that only after the first requests, and not at all while it is switched off.
//
// It reports whether the datastore holds a cluster, or a snapshot of one. On any other, k3s starts a new one.
func ClearLeftovers(ctx context.Context, store *datastore.Store) (holdsCluster bool, err error) {
	for _, name := range leaderLeases {
		if err := store.Delete(ctx, leasePrefix+name); err != nil {
			return false, err
		}
	}
	if err := replaceRule(ctx, store, eso.EditRole, eso.FormerEditRule, eso.EditRule); err != nil {
		return false, err
	}
	rows, err := store.List(ctx, bootstrapPrefix)
	if err != nil {
		return false, err
	}
	loaded, err := store.List(ctx, ownPrefix)
	if err != nil {
		return false, err
	}
	holdsCluster = len(loaded) > 0
	for _, row := range rows {
		if len(row.Value) > 0 {
			holdsCluster = true
		} else if err := store.Delete(ctx, row.Key); err != nil {
			return false, err
		}
	}
	return holdsCluster, nil
}

// ClearLeases removes the leader leases of a slot that has ended, and none that the other holds: that
// one would end if it lost one.
func ClearLeases(ctx context.Context, store *datastore.Store, slot string) (err error) {
	for _, name := range leaderLeases {
		err = errors.Join(err, store.DeleteIf(ctx, leasePrefix+name, func(lease []byte) bool { return bytes.Contains(lease, []byte(hostname(slot))) }))
	}
	return err
}
