package keeper

import (
	"context"
	"log/slog"
	"time"

	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// watchStore returns an error once the datastore is damaged or missing, and nil when ctx ends. A datastore that only
// refuses writes is reported and left running, because it still serves reads.
func watchStore(ctx context.Context, store *datastore.Store, report func(keeperlink.Fault)) error {
	tick := time.NewTicker(checkInterval)
	defer tick.Stop()
	var reported keeperlink.Fault
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		}
		if err := store.Check(); err != nil {
			return hostError{"read the datastore", err}
		}
		err := store.TakeStorageError()
		if fault := startcheck.Explain(err); fault != reported {
			slog.Warn("the datastore's health has changed", "healthy", err == nil, "error", err)
			reported = fault
			report(fault)
		}
	}
}

// preferStoreError returns the datastore's own failure in place of err, if it has one. k3s then ends too, with an error that
// hides the cause.
func preferStoreError(store *datastore.Store, err error) error {
	if cause := store.Check(); cause != nil {
		return hostError{"read the datastore", cause}
	}
	if cause := store.TakeStorageError(); cause != nil {
		return hostError{"use the datastore", cause}
	}
	return err
}
