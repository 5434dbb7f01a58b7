package snapshots

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/process/semaphores"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

const (
	// These limit the transfers under way on a host. Each can take about a datastore's limit on the disk.
	maxTransfers             = 8
	maxTransfersPerWorkspace = 2
	// maxQueuedPerWorkspace also counts the transfers that wait for their turn, each with a buffer.
	maxQueuedPerWorkspace = 16
	// transferTimeout bounds a whole transfer, including its wait for a turn.
	transferTimeout = time.Hour
	// maxLookupsPerSecond bounds the requests to kcp for tickets that are not in the cache, which anyone can cause.
	maxLookupsPerSecond = 10
)

// redeemBackoff outlasts the conflicts of many clients that export one Snapshot at the same moment.
var redeemBackoff = wait.Backoff{Duration: 10 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 10}

// errNoTicket is the one answer to a caller without a ticket, so that it shows nothing of a workspace.
var errNoTicket = apistatus.New(http.StatusForbidden, metav1.StatusReasonForbidden,
	"the ticket has expired or has been used, or the Snapshot has been deleted: try again")

// Transfers is the server of package protocol/transfer, for exports (export.go) and imports (import.go). Any host
// serves any Snapshot, because the hosts share the records and the store.
type Transfers struct {
	*http.ServeMux

	cache    *kcpwatch.Cache
	policies *policies.Controller
	data     *snapshotdata.Store
	sources  *Sources
	versions func() []string

	lookups      *rate.Limiter
	perHost      *semaphores.Fair
	perWorkspace semaphores.Keyed[logicalcluster.Name]
	queued       semaphores.Keyed[logicalcluster.Name]
	// receiving is held for each Snapshot that is being imported.
	receiving semaphores.Keyed[types.UID]
}

func newTransfers(config Config, data *snapshotdata.Store, sources *Sources) *Transfers {
	t := &Transfers{
		ServeMux: http.NewServeMux(),
		cache:    &config.KCP.Cache,
		policies: config.Policies,
		data:     data,
		sources:  sources,
		versions: config.Versions,
		lookups:  rate.NewLimiter(maxLookupsPerSecond, maxLookupsPerSecond),
		perHost:  semaphores.NewFair(maxTransfers),
	}
	path := v1alpha1.SnapshotURLPath("{workspace}", "{name}", "{uid}")
	t.Handle("GET "+path, transferHandler(t.serveExport))
	t.Handle("PUT "+path, transferHandler(t.serveImport))
	return t
}

// transferHandler serves a transfer. If it returns an error, it has written no response.
type transferHandler func(context.Context, http.ResponseWriter, *http.Request) error

func (serve transferHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), transferTimeout)
	defer cancel()
	err := serve(ctx, w, r)
	if err == nil {
		return
	}
	status, isForTenant := errors.AsType[refusal](err)
	_, isBadFile := errors.AsType[*snapshot.RefusedError](err)
	switch {
	case isForTenant:
	case isBadFile:
		status.StatusError = apierrors.NewBadRequest(err.Error())
	case policies.IsRefusal(err):
		status.StatusError = apistatus.New(http.StatusForbidden, metav1.StatusReasonForbidden, err.Error())
	case ctx.Err() != nil, errors.Is(err, errInterrupted):
		status.StatusError = apierrors.NewTimeoutError(errInterrupted.Error(), 0)
	default:
		slog.Error("transfer a snapshot", "method", r.Method, "path", r.URL.Path, "error", err)
		status.StatusError = apierrors.NewServiceUnavailable(snapshotdata.Explain(err).Message)
	}
	apistatus.Write(w, status.StatusError)
}

// refusal is an error that the client gets as it is. A bare StatusError comes from kcp, and is only logged.
type refusal struct{ *apierrors.StatusError }

func conflict(format string, args ...any) error {
	return refusal{apistatus.New(http.StatusConflict, metav1.StatusReasonConflict, fmt.Sprintf(format, args...))}
}

// target is the Snapshot of a transfer whose ticket has been accepted.
type target struct {
	*v1alpha1.Snapshot
	workspace *kcpwatch.Workspace
}

func (t target) client() kube.Client[v1alpha1.Snapshot] { return kube.Snapshots.On(t.workspace.Client) }

// delete deletes the Snapshot, even if ctx has ended. After a failure, the reconciler does it later.
func (t target) delete(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), kcpTimeout)
	defer cancel()
	_ = t.client().Delete(ctx, t.Name, t.UID)
}

// redeem uses up a ticket: it removes the ticket's annotation from the request's Snapshot, and sets the annotations
// in also. kcp lets only one such write succeed.
func (t *Transfers) redeem(
	ctx context.Context, r *http.Request, annotation string, also map[string]*string,
) (found target, err error) {
	in, name := logicalcluster.Name(r.PathValue("workspace")), r.PathValue("name")
	hasTicket := func(object *v1alpha1.Snapshot) bool {
		return object != nil && object.UID == types.UID(r.PathValue("uid")) && object.DeletionTimestamp == nil &&
			timeLeft(object.Annotations[annotation]) > 0
	}
	// Another host may have accepted the ticket a moment ago, so the cache does not have the last word.
	found.workspace = t.cache.Workspace(in)
	if found.workspace == nil || (!hasTicket(t.cache.Snapshot(in, name)) && !t.lookups.Allow()) {
		return found, refusal{errNoTicket}
	}

	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	changes := map[string]*string{annotation: nil}
	maps.Copy(changes, also)
	err = retry.RetryOnConflict(redeemBackoff, func() (err error) {
		// An error gets the same answer as a wrong ticket, because the caller has not been authorized yet.
		if found.Snapshot, err = found.client().Get(ctx, name); err != nil || !hasTicket(found.Snapshot) {
			return refusal{errNoTicket}
		}
		found.Snapshot, err = objects.PatchAnnotations(ctx, found.client(), found.Snapshot, changes)
		return err
	})
	return found, err
}

// withTransferSlot calls do once a workspace may start another transfer.
func (t *Transfers) withTransferSlot(ctx context.Context, workspace logicalcluster.Name, do func() error) error {
	dequeue := t.queued.TryAcquire(workspace, maxQueuedPerWorkspace)
	if dequeue == nil {
		return refusal{apistatus.New(http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests, fmt.Sprintf(
			"the workspace has %d exports and imports under way: try again later", maxQueuedPerWorkspace))}
	}
	defer dequeue()
	releaseWorkspace, err := t.perWorkspace.Acquire(ctx, workspace, maxTransfersPerWorkspace)
	if err != nil {
		return err
	}
	defer releaseWorkspace()
	releaseHost, err := t.perHost.Acquire(ctx, workspace.String())
	if err != nil {
		return err
	}
	defer releaseHost()
	return do()
}
