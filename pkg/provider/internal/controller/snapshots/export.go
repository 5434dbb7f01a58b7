package snapshots

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/transfer"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// eventExported is the reason of the Event that tells a workspace that a Snapshot's data is leaving it.
const eventExported = "Exported"

func (t *Transfers) serveExport(ctx context.Context, w http.ResponseWriter, r *http.Request) error {
	ticket := transfer.Ticket(r.Header.Get(transfer.TicketHeader))
	object, err := t.redeem(ctx, r, ticket.ExportAnnotation(types.UID(r.PathValue("uid"))), nil)
	if err != nil {
		return err
	}
	if isTemporary(object.Snapshot) {
		defer object.delete(ctx)
	}
	w.Header().Set("Content-Type", "application/zstd")
	client := &clientStream{ctx: ctx, request: r, response: w}
	return t.withTransferSlot(ctx, logicalcluster.From(object), func() error { return t.send(ctx, object, client) })
}

// send verifies a Snapshot's data, and then sends its export.
func (t *Transfers) send(ctx context.Context, object target, client *clientStream) error {
	record, err := t.sources.Find(object.Snapshot)
	if err != nil {
		return conflict("%v", err)
	}
	verified, err := t.data.Fetch(ctx, record)
	if err != nil {
		return err
	}
	defer verified.Close()

	slog.Info("exporting a snapshot", record.LogAttr(), "snapshot", object.Name, "id", record.ID)
	object.workspace.RecordEvent(ctx, objects.ControllerRef(kube.Snapshots.Name, object),
		corev1.EventTypeNormal, eventExported, "a client is downloading the snapshot")
	err = snapshot.Export(ctx, client, verified.Reader(), verified.Key, t.sources.AccessOf(record))
	if err == nil || !client.responded {
		return err
	}
	if !errors.Is(err, errInterrupted) {
		slog.Error("export a snapshot", record.LogAttr(), "id", record.ID, "error", err)
	}
	panic(http.ErrAbortHandler) // Otherwise the client would take the part that it has for the whole.
}
