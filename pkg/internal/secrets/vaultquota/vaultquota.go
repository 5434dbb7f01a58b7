// Package vaultquota bounds what one workspace can take of the vault server that all workspaces share: the size of its
// Vault, its number of secrets, and its requests under way.
//
// The front and the keepers enforce the limits in the workspace's record, without the provider. On each host, a
// workspace's writes take turns under a file lock, so that each is checked against the outcome of the last. Several
// hosts can exceed a limit by one write each.
package vaultquota

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// maxRequests is how many of a workspace's requests a process serves at once. Each can hold a megabyte.
	maxRequests = 4
	// maxQueuedBytes bounds the bodies of those requests, and of the ones that wait. Each counts as at least
	// minRequestBytes.
	maxQueuedBytes, minRequestBytes = 16 << 20, 8 << 10
	// queueTimeout is how long a request waits for its turn. transferTimeout is how long a client has to send its
	// body, and again to read the response.
	queueTimeout    = 30 * time.Second
	transferTimeout = time.Minute

	busyMessage = "the Vault has too many requests under way: try again"
	advice      = "make room with kubectl slipway secret destroy, because deleted secrets and old versions count too"
)

// Guard enforces the limits in one process. It must not be copied.
type Guard struct {
	Dir state.Dir

	queuedBytes, requests, writes semaphores
}

// Admit waits until a request for a workspace may be served. The caller calls done when it has been. If done is nil,
// Admit has written the response.
func (g *Guard) Admit(w http.ResponseWriter, r *http.Request, workspace vault.Workspace) (done func()) {
	size := max(minRequestBytes, r.ContentLength)
	if r.ContentLength < 0 || r.ContentLength > vault.MaxBodyBytes {
		size = vault.MaxBodyBytes
	}
	releaseBytes := g.queuedBytes.tryAcquire(workspace, size, maxQueuedBytes)
	if releaseBytes == nil {
		vault.WriteError(w, http.StatusTooManyRequests, busyMessage)
		return nil
	}

	// The body is read before the wait. Over HTTP/2, unread bodies would use up the connection's flow-control window,
	// and block the very requests that they wait for.
	controller := http.NewResponseController(w) // it fails to set a deadline only on a closed connection
	_ = controller.SetReadDeadline(time.Now().Add(transferTimeout))
	if _, err := vault.PeekBody(r, vault.MaxBodyBytes); err != nil {
		releaseBytes()
		vault.WriteError(w, http.StatusBadRequest, err.Error())
		return nil
	}

	ctx, cancel := context.WithTimeout(r.Context(), queueTimeout)
	defer cancel()
	releaseTurn, err := g.requests.acquire(ctx, workspace, maxRequests)
	if err != nil {
		releaseBytes()
		vault.WriteError(w, http.StatusTooManyRequests, busyMessage)
		return nil
	}
	_ = controller.SetWriteDeadline(time.Now().Add(queueTimeout + transferTimeout))
	return func() {
		releaseTurn()
		releaseBytes()
	}
}

// ServeKV is like the server's ServeKV, but refuses a write that would exceed a limit, and records the size of each
// write that it accepts.
func (g *Guard) ServeKV(
	w http.ResponseWriter, r *http.Request, server *vault.Client, kv vault.KVRequest, token string,
) error {
	if !kv.Operation.ChangesSize() {
		return server.ServeKV(w, r, kv, token)
	}
	store := g.Dir.Workspaces()
	record, err := store.Load(string(kv.Workspace))
	if err != nil || record == nil {
		vault.WriteError(w, http.StatusServiceUnavailable, "the host cannot read the Vault's limits: try again")
		return err
	}
	if !record.MaxSizeMB.IsSet() { // usage is not recorded yet, and the provider measures the Vault afterwards
		return server.ServeKV(w, r, kv, token)
	}

	unlock, err := g.lock(r.Context(), kv.Workspace)
	if err != nil {
		vault.WriteError(w, http.StatusTooManyRequests, busyMessage)
		return nil
	}
	defer unlock()
	// A client that disconnects must not leave a write unrecorded.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), transferTimeout)
	defer cancel()

	engine := server.Engine(kv.Workspace)
	switch refusal, err := check(ctx, engine, record, kv); {
	case err != nil:
		vault.WriteError(w, http.StatusServiceUnavailable, vault.ErrUnavailable.Error())
		return fmt.Errorf("read a Vault's usage: %w", err)
	case refusal != "":
		vault.WriteError(w, http.StatusRequestEntityTooLarge, refusal+": "+advice)
		return nil
	}
	serveErr := server.ServeKV(w, r.WithContext(ctx), kv, token)
	if err := errors.Join(engine.RecordChange(ctx, kv.Path), store.MarkChanged(string(kv.Workspace))); err != nil {
		return errors.Join(serveErr, fmt.Errorf("record a Vault's usage: %w", err))
	}
	return serveErr
}

// check returns why a write is refused, or "".
func check(ctx context.Context, engine *vault.Engine, record *state.Workspace, kv vault.KVRequest) (string, error) {
	if kv.Operation == vault.OpDestroy {
		return "", nil
	}
	total, err := engine.ReadTotal(ctx)
	if err != nil {
		return "", err
	}
	exceedsSize := total.Bytes+int64(kv.AddedBytes) > record.MaxSizeMB.Max*1e6
	hasAllSecrets := total.Secrets >= record.MaxSecrets.Max
	if !exceedsSize && !hasAllSecrets {
		return "", nil
	}

	exists, err := engine.HasSecret(ctx, kv.Path)
	switch {
	case err != nil:
		return "", err
	case exceedsSize && (kv.AddedBytes > 0 || !exists):
		return fmt.Sprintf("the Vault holds %.1f MB and has no room for this write, as %s",
			float64(total.Bytes)/1e6, record.MaxSizeMB.Description), nil
	case hasAllSecrets && !exists:
		return fmt.Sprintf("the Vault holds %d secrets and takes no new one, as %s",
			total.Secrets, record.MaxSecrets.Description), nil
	}
	return "", nil
}

// lock gives the caller the turn to write. Requests queue in the process first, because a file lock is not fair.
func (g *Guard) lock(ctx context.Context, workspace vault.Workspace) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	leave, err := g.writes.acquire(ctx, workspace, 1)
	if err != nil {
		return nil, err
	}
	lock, err := proclock.Acquire(ctx, g.Dir.Workspaces().WriteLock(string(workspace)))
	if err != nil {
		leave()
		return nil, err
	}
	return func() {
		lock.Close()
		leave()
	}, nil
}
