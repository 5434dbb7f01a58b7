package lifecycle

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/keeper/internal/activity"
)

// stateFile is what this keeper leaves for the next one, and for the provider while there is no keeper. Only the
// supervisor's goroutine may use it, apart from tracker and measuredBytes.
type stateFile struct {
	state.KeeperState
	// tracker is that of the datastore that was opened last.
	tracker atomic.Pointer[datastore.Tracker]
	// measuredBytes is the size of a datastore on PostgreSQL. It stays zero on SQLite, whose files anyone can measure.
	measuredBytes atomic.Int64

	cfg      *Config
	activity *activity.Tracker
	status   *statusReporter
}

// save writes the state, and reports it in the status. A failure is only logged, because the cluster's data does not
// depend on this file.
func (f *stateFile) save() {
	f.LastUse = f.activity.LastUse()
	f.DatabaseBytes = f.measuredBytes.Load()
	f.Content = f.status.Load().Content
	if tracker := f.tracker.Load(); tracker != nil {
		f.DatastoreBytes = tracker.Usage().Bytes
	}
	if err := errors.Join(f.cfg.Dir.SaveKeeperState(f.KeeperState), f.replicate()); err != nil {
		slog.Error("save the keeper's state", "error", err)
	}
	f.status.update(func(status *keeperlink.Status) {
		status.Slot = f.Slot
		status.Failure = f.Failure
		status.LastUse = f.LastUse
		if tracker := f.tracker.Load(); tracker != nil {
			setUsage(status, tracker.Usage())
		}
	})
}

// saveStopped records that the control plane has stopped or is frozen. If asleep is false, the cluster starts again as
// soon as its spec allows, without waiting for a request.
func (f *stateFile) saveStopped(cluster *state.Cluster, asleep bool) {
	f.Asleep, f.SwitchedOff = asleep, cluster.Power == v1alpha1.PowerOff
	f.SleptAsSpare = cluster.IsSpare()
	f.status.sleptAsSpare.Store(f.SleptAsSpare)
	f.save()
}

// saveRunning undoes saveStopped.
func (f *stateFile) saveRunning() {
	f.Asleep, f.SwitchedOff, f.SleptAsSpare = false, false, false
	f.WakeAt = time.Time{}
	f.save()
}

// replicate copies the keeper's changed files to the cluster's PostgreSQL database, if it has one.
func (f *stateFile) replicate() error {
	if f.cfg.Lease == nil {
		return nil
	}
	return postgres.Push(context.Background(), f.cfg.Dir, state.KeeperFiles)
}
