package k3s

import (
	"context"

	"slipway.dev/slipway/pkg/internal/datastore"
)

const bootstrapPrefix = "/bootstrap/"

var leaderLeases = []string{"k3s", "kube-controller-manager", "kube-scheduler"}

// ClearLeftovers removes what a dead slot left in the datastore, and the next one would wait out:
// its leader leases, and the lock of a first start that did not finish. No slot may be running.
//
// It reports whether the datastore holds a cluster. On one that does not, k3s starts a new one.
func ClearLeftovers(ctx context.Context, store *datastore.Store) (holdsCluster bool, err error) {
	for _, name := range leaderLeases {
		if err := store.Delete(ctx, "/registry/leases/kube-system/"+name); err != nil {
			return false, err
		}
	}
	rows, err := store.List(ctx, bootstrapPrefix)
	if err != nil {
		return false, err
	}
	for _, row := range rows {
		if len(row.Value) > 0 {
			holdsCluster = true
		} else if err := store.Delete(ctx, row.Key); err != nil {
			return false, err
		}
	}
	return holdsCluster, nil
}
