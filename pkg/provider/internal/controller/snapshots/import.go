package snapshots

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/transfer"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/clusterschema"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// serveImport gives a Snapshot its record, from which the reconciler goes on as for a copy that it has taken. If that
// fails, it deletes the Snapshot.
func (t *Transfers) serveImport(ctx context.Context, w http.ResponseWriter, r *http.Request) error {
	ticket := transfer.Ticket(r.Header.Get(transfer.TicketHeader))
	object, err := t.redeem(ctx, r, ticket.ImportAnnotation(), map[string]*string{receivingAnnotation: newDeadline()})
	if err != nil {
		return err
	}
	// A tenant can write a second ticket, which must neither replace nor delete the data of the first.
	release := t.receiving.TryAcquire(object.UID, 1)
	if release == nil {
		return conflict("the Snapshot %s is receiving another file", object.Name)
	}
	defer release()
	if !object.Spec.Imported || wasTaken(object.Snapshot) || t.data.Records.ForObject(object.Snapshot) != nil {
		return conflict("the Snapshot %s is not waiting for a file", object.Name)
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		extendDeadline(ctx, object)
	}()
	var record *state.Snapshot
	if err := t.withTransferSlot(ctx, logicalcluster.From(object), func() (err error) {
		record, err = t.receive(ctx, object, &clientStream{ctx: ctx, request: r, response: w})
		return err
	}); err != nil {
		object.delete(ctx)
		return err
	}
	slog.Info("imported a snapshot", record.LogAttr(), "snapshot", object.Name, "id", record.ID, "bytes", record.Size)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(record.Contents.Access) //nolint:errchkjson // it fails only when the client has gone
	return nil
}

// receive checks the workspace's limits, and then saves a file as a Snapshot's data.
func (t *Transfers) receive(ctx context.Context, object target, file io.Reader) (*state.Snapshot, error) {
	key := kcpwatch.ClusterOf(object.Snapshot)
	if err := t.policies.CheckDisk(ctx, key); err != nil {
		return nil, err
	}
	done, err := t.policies.Reserve(ctx, policies.Snapshots, key, string(object.UID))
	defer done()
	if err != nil {
		return nil, err
	}

	_, limit := t.policies.Limits(key.LogicalCluster).Cluster()
	owner := recordOwner(object.workspace, object.Snapshot)
	importer := snapshot.Importer{
		LogicalCluster: owner.LogicalCluster,
		Quota:          datastore.Quota{Bytes: limit.Max * 1e6, Reason: limit.String()},
		Versions:       t.versions(),
		Complete:       clusterschema.Complete,
	}
	record := &state.Snapshot{ID: state.SnapshotID(owner.LogicalCluster, owner.UID), Owner: owner, Unconfirmed: true}
	return record, t.data.Receive(record, func(w io.Writer, key *agestream.Key) (state.Contents, error) {
		return importer.Import(ctx, w, key, file)
	})
}

// extendDeadline keeps moving the deadline of an import. It returns when ctx ends, or the Snapshot has been deleted.
func extendDeadline(ctx context.Context, object target) {
	for backoff.Sleep(ctx, ticketLifetime/4) {
		latest, err := object.client().Patch(ctx, object.Name, map[string]any{"metadata": map[string]any{
			"uid": object.UID, "annotations": map[string]*string{receivingAnnotation: newDeadline()},
		}})
		isReplaced := apierrors.IsConflict(err) || apierrors.IsInvalid(err) // the UID is another
		if isReplaced || apierrors.IsNotFound(err) || (err == nil && latest.DeletionTimestamp != nil) {
			return
		}
	}
}
