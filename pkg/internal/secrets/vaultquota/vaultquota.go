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

	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/process/semaphores"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
)

const advice = "deleted secrets and old versions count too, so make room with kubectl slipway secret destroy " +
	"(with --version for only one version)"

// Enforcer limits the size of each Vault, and its number of secrets. It must not be copied.
type Enforcer struct {
	Dir state.Dir

	writes semaphores.Locks
}

// ServeKV is like the server's ServeKV, but refuses a write that would exceed a limit, and records the size of each
// write that it accepts.
func (e *Enforcer) ServeKV(
	w http.ResponseWriter, r *http.Request, server *vault.Client, kv vault.KVRequest, token string,
) error {
	if !kv.Operation.ChangesSize() {
		return server.ServeKV(w, r, kv, token)
	}
	store := e.Dir.Workspaces()
	record, err := store.Load(string(kv.Workspace))
	if err != nil || record == nil {
		vault.WriteError(w, http.StatusServiceUnavailable, "the host cannot read the Vault's limits: try again")
		return err
	}
	if !record.MaxSizeMB.IsSet() { // usage is not recorded yet, and the provider measures the Vault afterwards
		return server.ServeKV(w, r, kv, token)
	}

	unlock, err := e.lock(r.Context(), kv.Workspace)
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
func (e *Enforcer) lock(ctx context.Context, workspace vault.Workspace) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	leave, err := e.writes.LockContext(ctx, string(workspace))
	if err != nil {
		return nil, err
	}
	lock, err := proclock.Acquire(ctx, e.Dir.Workspaces().WriteLock(string(workspace)))
	if err != nil {
		leave()
		return nil, err
	}
	return func() {
		lock.Close()
		leave()
	}, nil
}
