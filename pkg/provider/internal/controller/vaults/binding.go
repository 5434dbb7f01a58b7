package vaults

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"

	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// reconcileEarlierBinding handles a record whose binding is not in the cache. If the binding released the secrets, they
// are destroyed after a last snapshot. Otherwise they are kept for the next binding.
func (r *reconciler) reconcileEarlierBinding(ctx context.Context, s *scope) error {
	if s.record == nil || s.recordMatchesBinding() {
		return nil
	}
	if err := r.markUnbound(ctx, s); err != nil || s.server.err != nil {
		return err
	}
	if !r.config.Hosts.MultiHost() {
		if s.record.Orphaned() {
			return nil
		}
		return r.destroy(ctx, s)
	}

	// While this host was down, another may have given the engine to a new binding.
	cacheLags := s.binding == nil && !r.config.KCP.Cache.IsUnbound(s.record.Binding.Endpoint, s.name)
	awaitsVault := s.isBound() && s.isOwner && s.object == nil
	switch {
	case cacheLags || awaitsVault:
		return reconcile.ErrRetry
	case s.isBound() && (!s.isOwner || s.engineMayExist()):
		return s.setReleased(false)
	case s.record.Orphaned():
		return r.forgetIfDestroyed(ctx, s)
	}
	return r.destroy(ctx, s)
}

// markUnbound records that the binding has gone, once kcp itself confirms that. The cache alone proves nothing.
func (r *reconciler) markUnbound(ctx context.Context, s *scope) error {
	if s.record.Unbound {
		return nil
	}
	binding := s.record.Binding
	if !r.config.KCP.Cache.BindingsSynced(binding.Endpoint) {
		return reconcile.ErrRetry
	}
	key := kcpwatch.Key{LogicalCluster: s.name, Name: binding.Name}
	exists, err := r.config.KCP.Exists(ctx, binding.Endpoint, kube.APIBindings.Resource, key, types.UID(binding.UID))
	if err != nil {
		return fmt.Errorf("ask kcp whether the binding exists: %w", err)
	}
	if exists {
		return reconcile.ErrRetry
	}

	if err := s.updateRecord(func(w *state.Workspace) { w.Unbound = true }); err != nil {
		return err
	}
	if s.record.Orphaned() && s.isOwner {
		slog.Warn("a binding went without its Vault being finalized: keeping the secrets",
			"workspace", s.record.Path, "logicalCluster", s.name)
	}
	return nil
}

// destroy takes a last snapshot of the workspace's secrets, and then removes all that the workspace has in the server.
func (r *reconciler) destroy(ctx context.Context, s *scope) error {
	if err := r.loadBackup(ctx, s); err != nil {
		return err
	}
	if err := r.keepLastSnapshot(ctx, s); err != nil {
		return fmt.Errorf("keep a last snapshot: %w", err)
	}
	if err := s.server.client.DestroyWorkspace(ctx, r.config.Dir, s.record); err != nil {
		return err
	}
	slog.Info("destroyed the vault", "workspace", s.record.Path, "logicalCluster", s.name)
	s.record = nil
	return nil
}

func (r *reconciler) keepLastSnapshot(ctx context.Context, s *scope) error {
	ctx = context.WithoutCancel(ctx) // A large vault can take longer than reconcileTimeout.
	export := func(w io.Writer, key *agestream.Key) (state.Contents, error) {
		// A provider that was killed may have begun to destroy the engine.
		if err := s.server.client.EnsureWorkspace(ctx, vault.Workspace(s.name)); err != nil {
			return state.Contents{}, err
		}
		contents, secrets, err := s.server.client.Export(ctx, w, key, s.name.String())
		if err == nil && secrets == 0 {
			err = snapshots.ErrEmpty
		}
		return contents, err
	}
	return r.config.Snapshots.Retention.KeepVault(ctx, s.record, export)
}

// forgetIfDestroyed removes the record of an engine that another host has destroyed. There is no event for that, so it
// asks for a retry while the engine exists.
func (r *reconciler) forgetIfDestroyed(ctx context.Context, s *scope) error {
	if s.isBound() || s.record.Restoring {
		return nil
	}
	if err := r.reconcileLogins(ctx, s); err != nil {
		return err
	}
	if exists, err := s.server.client.HasWorkspace(ctx, vault.Workspace(s.name)); exists || err != nil {
		return cmp.Or(err, reconcile.ErrRetry)
	}
	s.record = nil
	return s.store.Remove(s.name.String())
}
