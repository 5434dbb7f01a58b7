package state

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Restore is the last spec.restore of a cluster that the provider has seen, and the progress of that request.
type Restore struct {
	v1alpha1.Restore
	// Generation is the object's generation at the time of the request. An older spec, as from a backup of kcp,
	// restores nothing.
	Generation int64 `json:"generation"`
	// FirstSeen is when the provider first saw the request.
	FirstSeen time.Time `json:"seen,omitzero"`
	// SnapshotUID binds the request to the first Snapshot that was found under the requested name.
	SnapshotUID string `json:"snapshotUID,omitempty"`
	// Mark is written to the datastore in the same transaction as the snapshot, so that a crash cannot cause a second
	// load.
	Mark string `json:"mark,omitempty"`
	// Load is set from just before the snapshot is loaded until the outcome has been saved.
	Load *PendingLoad `json:"load,omitempty"`

	// Done is true once nothing more will be done for the request. The snapshot has then been loaded, unless
	// Skipped or Failure is set.
	Done    bool   `json:"done,omitempty"`
	Skipped bool   `json:"skipped,omitempty"`
	Failure string `json:"failure,omitempty"`
	// UndoSnapshot names the Snapshot of the data that has been replaced, if there is one.
	UndoSnapshot string `json:"undoSnapshot,omitempty"`

	// Used holds the digests of the snapshot names and requestedAt values of earlier requests that were Done. Next
	// skips a request that repeats them.
	Used []string `json:"used,omitempty"`
}

// PendingLoad is what is left to do once a snapshot has been loaded.
type PendingLoad struct {
	// UndoID is the id of the undo snapshot. It is empty if none was taken.
	UndoID ID `json:"undoID,omitempty"`
	// NewDatastore is true once the datastore is being replaced by an empty one, because it was lost.
	NewDatastore bool `json:"newDatastore,omitempty"`
	// Version is the snapshot's k3s version, and Release is the release to run on its data. Both are set only if they
	// differ from the cluster's current ones.
	Version string  `json:"version,omitempty"`
	Release Release `json:"release,omitzero"`
}

// Pending reports whether there is a request that has not been carried out yet.
func (r Restore) Pending() bool { return r.Snapshot != "" && !r.Done }

// Next returns the Restore for a new value of spec.restore. A Snapshot that was requested before is restored
// again only with a new requestedAt. Comparing whole requests would not work, because kubectl apply merges an old
// manifest's snapshot with the requestedAt of a later request.
func (r Restore) Next(request v1alpha1.Restore, generation int64, now time.Time) Restore {
	used := sets.New(r.Used...)
	if r.Done && r.Snapshot != "" {
		used.Insert(digest("snapshot", r.Snapshot), digest("requestedAt", r.RequestedAt))
	}
	next := Restore{
		Restore:    request,
		Generation: generation,
		FirstSeen:  now.UTC(),
		Mark:       rand.Text(),
		Used:       sets.List(used),
	}
	newTimestamp := request.RequestedAt != "" && !used.Has(digest("requestedAt", request.RequestedAt))
	if used.Has(digest("snapshot", request.Snapshot)) && !newTimestamp {
		return next.Skip()
	}
	return next
}

// Skip returns the request marked as done, without its snapshot having been loaded.
func (r Restore) Skip() Restore {
	r.Done = true
	r.Skipped = r.Snapshot != ""
	return r
}

func digest(field, value string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(field+"="+value)))
}
