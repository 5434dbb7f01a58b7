package snapshotdata

import (
	"errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// Explain tells a tenant why a snapshot cannot be written or read, without the host's paths and addresses.
func Explain(err error) conditions.State {
	switch {
	case isDiskFull(err):
		return conditions.New(v1alpha1.ReasonDiskFull,
			"the host's disk, or its store for snapshots, is full: ask the operator for room")
	case errors.Is(err, errOnOtherHost):
		return reconcile.StateOf(errOnOtherHost)
	case errors.Is(err, postgres.ErrUnavailable):
		return conditions.New(v1alpha1.ReasonDatastoreUnavailable, "%s", postgres.TenantMessage(err))
	case errors.Is(err, filestore.ErrUnavailable):
		return conditions.New(v1alpha1.ReasonStoreUnavailable,
			"the store for snapshots does not answer, or refuses Slipway: "+
				"if that lasts, ask the operator to run slipway doctor")
	case errors.Is(err, filestore.ErrNotFound):
		return conditions.New(v1alpha1.ReasonSnapshotDamaged,
			"the store no longer has the snapshot: use another, or ask the operator to put it back")
	case errors.Is(err, agestream.ErrDamaged):
		return conditions.New(v1alpha1.ReasonSnapshotDamaged,
			"the snapshot is cut short or damaged: use another, or ask the operator to put a good copy back")
	case errors.Is(err, agestream.ErrWrongKey):
		return conditions.New(v1alpha1.ReasonWrongKey,
			"the host's key does not open the snapshot: ask the operator to put back the one that it was taken with")
	case errors.Is(err, agestream.ErrNoKey):
		return conditions.New(v1alpha1.ReasonWrongKey,
			"the host cannot read its installation key: ask the operator to put that back")
	case errors.Is(err, snapshot.ErrNewer):
		return conditions.New(v1alpha1.ReasonHostError,
			"a newer release of Slipway wrote the snapshot: ask the operator to upgrade")
	case snapshot.IsLost(err):
		return conditions.New(v1alpha1.ReasonDataMissing,
			"the cluster's datastore or keys are missing or damaged: see its Ready condition")
	}
	return conditions.New(v1alpha1.ReasonHostError,
		"the host could not copy the data: ask its operator to read the provider's log")
}
