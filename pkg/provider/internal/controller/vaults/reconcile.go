package vaults

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

var setupFailed = conditions.New(v1alpha1.ReasonHostError,
	"the host could not set this up in the vault server: ask its operator to read the provider's log")

// reconciler holds the dependencies of the phases, which are its methods.
type reconciler struct {
	config   *Config
	requests *loginRequests
	usage    *UsageTracker
	// applied has an *applied for each workspace, which only the worker that holds the workspace uses.
	applied sync.Map
}

func (r *reconciler) reconcile(ctx context.Context, name logicalcluster.Name, server *serverState) (err error) {
	if !r.config.Hosts.LeaseValid() {
		return nil
	}
	s := r.newScope(name, server)
	defer func() { err = errors.Join(err, r.updateStatus(ctx, s)) }()
	if s.record, err = s.store.Load(name.String()); err != nil {
		s.ready = setupFailed
		return err
	}

	// A Vault that cannot be written must not stop the later phases, which also remove logins.
	objectErr := reconcileObject(ctx, s)
	if err = r.reconcileEarlierBinding(ctx, s); err == nil {
		err = r.reconcileServer(ctx, s)
	}
	if s.record == nil {
		r.applied.Delete(name)
	}
	r.usage.track(s)
	return errors.Join(objectErr, err)
}

func (r *reconciler) newScope(name logicalcluster.Name, server *serverState) *scope {
	known, _ := r.applied.LoadOrStore(name, &applied{})
	s := &scope{
		name:    name,
		server:  server,
		store:   r.config.Dir.Workspaces(),
		isOwner: r.config.Hosts.OwnsKey(name.String()),
		applied: known.(*applied),
	}
	s.object, s.binding, s.workspace = r.config.KCP.Cache.Vault(name)
	return s
}

// reconcileServer gives the workspace its engine and its logins, and decides the Ready condition.
func (r *reconciler) reconcileServer(ctx context.Context, s *scope) error {
	if s.server.err != nil {
		s.ready = reconcile.StateOf(s.server.err)
		return s.server.err
	}
	if err := errors.Join(r.reconcileEngine(ctx, s), r.reconcileLimits(s), r.reconcileLogins(ctx, s)); err != nil {
		s.ready = setupFailed
		return err
	}
	s.ready = conditions.New(v1alpha1.ReasonServing, "the vault answers")
	return nil
}

// reconcileEngine creates the workspace's secrets engine, or gives an orphaned engine to the new binding.
func (r *reconciler) reconcileEngine(ctx context.Context, s *scope) error {
	// The host that owns the Vault goes first, because it may still have to destroy the engine of an earlier binding.
	mayAdopt := s.engineMayExist() || (s.isOwner && s.object != nil)
	if !s.isBound() || (!s.recordMatchesBinding() && !mayAdopt) {
		return nil
	}
	if s.record == nil {
		s.record = &state.Workspace{LogicalCluster: s.name.String()}
		s.applied.epoch = 0
	}
	err := s.updateRecord(func(w *state.Workspace) {
		w.Path = s.workspace.Path
		w.Binding = state.Binding{Name: s.binding.Name, UID: string(s.binding.UID), Endpoint: s.workspace.Endpoint}
		w.Unbound = false
	})
	if err != nil || s.applied.epoch == s.server.epoch {
		return err
	}

	if err := s.server.client.EnsureWorkspace(ctx, vault.Workspace(s.name)); err != nil {
		return err
	}
	if err := r.loadBackup(ctx, s); err != nil {
		return err
	}
	*s.applied = applied{epoch: s.server.epoch, logins: map[state.ID]string{}}
	s.engineEnsured = true
	r.config.Changed(s.name)
	return nil
}

// reconcileLimits gives the front and the keepers the Vault's limits. It waits for the engine, because the usage can be
// recorded only under the policies that are written with that.
func (r *reconciler) reconcileLimits(s *scope) error {
	if !s.isBound() || !s.recordMatchesBinding() || s.applied.epoch != s.server.epoch {
		return nil
	}
	sizeMB, secrets := r.config.Policies.Limits(s.name).Vault()
	return s.updateRecord(func(w *state.Workspace) { w.MaxSizeMB, w.MaxSecrets = sizeMB.Record(), secrets.Record() })
}

// loadBackup gives the engine the secrets that slipway restore has left for it. No cluster gets a login before that.
func (r *reconciler) loadBackup(ctx context.Context, s *scope) error {
	if !s.record.Restoring {
		return nil
	}
	ctx = context.WithoutCancel(ctx) // A large vault can take longer than reconcileTimeout.
	key, err := r.config.Snapshots.Data.Key()
	if err != nil {
		return err
	}
	file, err := os.Open(s.store.RestoreFile(s.name.String()))
	if err != nil {
		return err
	}
	defer file.Close()

	if err := s.server.client.EnsureWorkspace(ctx, vault.Workspace(s.name)); err != nil {
		return err
	}
	added, skipped, err := s.server.client.Import(ctx, file, key, s.name.String())
	if err != nil {
		return fmt.Errorf("put the backup's secrets in the vault: %w", err)
	}
	slog.Info("restored a vault", "workspace", s.record.Path, "added", added, "alreadyThere", skipped)
	s.record.Restoring = false
	return os.Remove(file.Name())
}

// updateStatus reports the outcome to the workspace's clusters, and in its Vault.
func (r *reconciler) updateStatus(ctx context.Context, s *scope) error {
	if s.ready.Reason == "" {
		return nil
	}
	if failing := s.ready == setupFailed; failing != r.requests.isFailing(s.name) {
		r.requests.setFailing(s.name, failing)
		r.config.Changed(s.name)
	}
	if s.object == nil || !s.isBound() || !s.isOwner {
		return nil
	}
	next := s.object.DeepCopy()
	next.Status.URL = r.config.FrontURL + v1alpha1.VaultURLPath(s.name.String())
	next.Status.URLCertificateAuthority = r.config.FrontCA
	next.Status.ObservedGeneration = next.Generation
	conditions.SetReady(&next.Status.Conditions, next, s.ready, v1alpha1.ReasonServing)
	_, err := objects.UpdateStatus(ctx, s.client(), s.object, next)
	return err
}
