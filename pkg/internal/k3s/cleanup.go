package k3s

import (
	"context"

	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// PrepareDatastore prepares the datastore for a slot's start. No slot may be running.
//
// It deletes what a dead slot left and the next slot would wait for: the leader leases, and the bootstrap lock of a
// first start that did not finish.
//
// It also removes the right to write ExternalSecrets that the first release gave to editors. The bridge would do that
// only after the first requests, and not at all while it is switched off.
//
// It reports whether the datastore holds a cluster or a loaded snapshot. If not, k3s starts a new cluster.
func PrepareDatastore(ctx context.Context, store *datastore.Store) (holdsCluster bool, err error) {
	for _, name := range leaderLeases {
		if err := store.Delete(ctx, systemLeasesPrefix+name); err != nil {
			return false, err
		}
	}
	if err := replaceRule(ctx, store, eso.EditRole, eso.FormerEditRule, eso.EditRule); err != nil {
		return false, err
	}

	bootstrap, err := store.List(ctx, bootstrapPrefix)
	if err != nil {
		return false, err
	}
	for _, entry := range bootstrap {
		if len(entry.Value) > 0 { // an empty entry is the lock
			holdsCluster = true
			continue
		}
		if err := store.Delete(ctx, entry.Key); err != nil {
			return false, err
		}
	}
	loaded, err := store.List(ctx, slipwayPrefix)
	return holdsCluster || len(loaded) > 0, err
}
