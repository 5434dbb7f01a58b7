package vaults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

func (p *pass) bindingLives(ctx context.Context) (bool, error) {
	now, err := kube.APIBindings.On(p.workspace.Client).Get(ctx, p.binding.Name)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return false, errWaiting
	}
	return err == nil && now.UID == p.binding.UID && now.DeletionTimestamp == nil, err
}

// settleEarlierBinding handles a record whose binding is not in the cache. That alone proves nothing.
func (p *pass) settleEarlierBinding(ctx context.Context) error {
	if p.record == nil || p.recordsBinding() {
		return nil
	}
	was, log := p.record.Binding, slog.With("workspace", p.record.Path, "logicalCluster", p.name)
	if !p.record.Unbound {
		if !p.config.KCP.Cache.BindingsSynced(was.Endpoint) {
			return errWaiting
		}
		exists, err := p.config.KCP.Exists(ctx, was.Endpoint, kube.APIBindings.Resource, kcpwatch.Key{LogicalCluster: p.name, Name: was.Name}, types.UID(was.UID))
		if err != nil {
			return fmt.Errorf("ask kcp whether the binding exists: %w", err)
		} else if exists {
			return errWaiting
		}
		if err := p.save(func(w *state.Workspace) { w.Unbound = true }); err != nil {
			return err
		}
		if p.record.Orphaned() && p.leads {
			log.Warn("a binding went without its Vault being finalized: keeping the secrets")
		}
	}
	if p.server.problem != nil {
		return nil
	}
	// While this host was away, another may have given the engine to a new binding.
	switch shared := p.config.Hosts.MultiHost(); {
	case shared && p.binding == nil && !p.config.KCP.Cache.IsUnbound(was.Endpoint, p.name), shared && p.leads && p.bound() && p.object == nil:
		return errWaiting
	case shared && p.bound() && (!p.leads || p.served()):
		return p.save(func(w *state.Workspace) { w.Released = false })
	case p.record.Orphaned():
		return p.forgetIfDestroyed(ctx)
	}
	if err := p.loadBackup(ctx); err != nil {
		return err
	} else if err := p.keepLastSnapshot(context.WithoutCancel(ctx)); err != nil { // however large it is
		return fmt.Errorf("keep a last snapshot: %w", err)
	}
	if err := p.server.client.Destroy(ctx, p.config.Dir, p.record); err != nil {
		return err
	}
	log.Info("destroyed the vault")
	p.record = nil
	return nil
}

func (p *pass) keepLastSnapshot(ctx context.Context) error {
	return p.config.Snapshots.KeepVault(ctx, p.record, func(out io.Writer, key *agestream.Key) (state.Contents, error) {
		// A killed provider may have begun to destroy it.
		if err := p.server.client.EnsureWorkspace(ctx, vault.Workspace(p.name)); err != nil {
			return state.Contents{}, err
		}
		contents, secrets, err := p.server.client.Export(ctx, out, key, p.name.String())
		if err == nil && secrets == 0 {
			err = snapshots.ErrEmpty
		}
		return contents, err
	})
}

// served reports whether some host may have made the engine for the present binding. A tenant who writes that
// status can at most keep its own secrets.
func (p *pass) served() bool {
	return p.object != nil && p.object.Status.URL != ""
}

// forgetIfDestroyed drops the record of an engine that another host has destroyed, which nothing announces.
func (p *pass) forgetIfDestroyed(ctx context.Context) error {
	if !p.config.Hosts.MultiHost() || p.bound() || p.record.Restoring {
		return nil
	}
	if err := p.ensureLogins(ctx); err != nil {
		return err
	} else if there, err := p.server.client.HasWorkspace(ctx, vault.Workspace(p.name)); there || err != nil {
		return errors.Join(errWaiting, err)
	}
	p.record = nil
	return p.config.Dir.Workspaces().Remove(p.name.String())
}
