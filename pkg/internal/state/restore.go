package state

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Restore is the last spec.restore of a cluster that the provider has seen, and how far that has got.
type Restore struct {
	v1alpha1.Restore
	// Generation is the object's at that time. An older spec, as from a backup of kcp, restores nothing.
	Generation int64 `json:"generation"`
	// FirstSeen is when the provider first saw the request.
	FirstSeen time.Time `json:"seen,omitzero"`
	// SnapshotUID binds the request to the first Snapshot that it has found under the name.
	SnapshotUID string `json:"snapshotUID,omitempty"`
	// Mark goes into the datastore with the snapshot, so that no crash has that loaded twice.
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

	// Used holds digests of the Snapshots' names and the requestedAt values of the earlier requests that were Done.
	Used []string `json:"used,omitempty"`
}

// PendingLoad is what is left to do once a snapshot has been loaded.
type PendingLoad struct {
	// UndoID is the id of the undo snapshot, unless none was taken.
	UndoID ID `json:"undoID,omitempty"`
	// NewDatastore is true once the datastore is being replaced by an empty one, because it was lost.
	NewDatastore bool `json:"newDatastore,omitempty"`
	// Version is the snapshot's, and Release is to run on it. They are set only if the cluster has others now.
	Version string  `json:"version,omitempty"`
	Release Release `json:"release,omitzero"`
}

// Pending reports whether there is a request that has still to be served.
func (r Restore) Pending() bool { return r.Snapshot != "" && !r.Done }

// Next returns the Restore for a new value of spec.restore. A Snapshot that has been asked for before is restored again
// only with a requestedAt that is new. Comparing whole requests would not do: kubectl apply merges an old manifest's
// snapshot with the requestedAt of a later request.
func (r Restore) Next(request v1alpha1.Restore, generation int64, now time.Time) Restore {
	used := sets.New(r.Used...)
	if r.Done && r.Snapshot != "" {
		used.Insert(digest("snapshot", r.Snapshot), digest("requestedAt", r.RequestedAt))
	}
	next := Restore{Restore: request, Generation: generation, FirstSeen: now.UTC(), Mark: rand.Text(), Used: sets.List(used)}
	if used.Has(digest("snapshot", request.Snapshot)) && (request.RequestedAt == "" || used.Has(digest("requestedAt", request.RequestedAt))) {
		return next.Skip()
	}
	return next
}

// Skip returns the Restore as one that is never to be served.
func (r Restore) Skip() Restore {
	r.Done, r.Skipped = true, r.Snapshot != ""
	return r
}

func digest(field, value string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(field+"="+value)))
}
