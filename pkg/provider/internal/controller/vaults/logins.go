package vaults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
)

// loginRequests passes requests from the clusters to the reconciler, and failures back. It is safe for concurrent use.
type loginRequests struct {
	mu      sync.Mutex
	pending map[logicalcluster.Name]sets.Set[state.ID]
	// failing has the workspaces whose last reconciliation ended with setupFailed.
	failing sets.Set[logicalcluster.Name]
}

func newLoginRequests() *loginRequests {
	return &loginRequests{
		pending: map[logicalcluster.Name]sets.Set[state.ID]{},
		failing: sets.New[logicalcluster.Name](),
	}
}

func (l *loginRequests) add(workspace logicalcluster.Name, id state.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending[workspace] == nil {
		l.pending[workspace] = sets.New[state.ID]()
	}
	l.pending[workspace].Insert(id)
}

// take removes and returns a workspace's requests.
func (l *loginRequests) take(workspace logicalcluster.Name) sets.Set[state.ID] {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer delete(l.pending, workspace)
	return l.pending[workspace]
}

func (l *loginRequests) isFailing(workspace logicalcluster.Name) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failing.Has(workspace)
}

func (l *loginRequests) setFailing(workspace logicalcluster.Name, failing bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if failing {
		l.failing.Insert(workspace)
	} else {
		l.failing.Delete(workspace)
	}
}

func loginOf(cluster *state.Cluster) vault.Login {
	return vault.Login{
		Workspace: vault.Workspace(cluster.Owner.LogicalCluster),
		Cluster:   cluster.ID,
		Write:     cluster.Secrets.Write,
		Paths:     cluster.Secrets.Paths,
	}
}

// reconcileLogins creates, changes and removes the logins of the workspace's clusters. It reads the clusters' own
// records, so it removes a login without being asked to.
func (r *reconciler) reconcileLogins(ctx context.Context, s *scope) (all error) {
	requested := r.requests.take(s.name)
	if s.record == nil {
		return nil // The clusters ask again when the engine has been created.
	}
	for id := range requested.Union(sets.KeySet(s.record.Logins)) {
		if err := r.reconcileLogin(ctx, s, id); err != nil {
			all = errors.Join(all, fmt.Errorf("the login of %s: %w", id, err))
			r.requests.add(s.name, id)
		}
	}
	return all
}

// reconcileLogin creates, changes or removes one cluster's login. It leaves the login as it is while the cluster is
// moving, or has files that cannot be read. The cluster's own Ready condition reports those.
func (r *reconciler) reconcileLogin(ctx context.Context, s *scope, id state.ID) error {
	cluster, err := r.config.Dir.Cluster(id).Load()
	switch {
	case errors.Is(err, os.ErrNotExist):
		return r.removeLogin(ctx, s, id)
	case err != nil || cluster.Lifecycle == state.Moving:
		return nil //nolint:nilerr // see above
	}
	wanted := cluster.Lifecycle == state.Active && cluster.Secrets.Enabled && !s.record.Unbound
	if !wanted || r.config.Hosts.PlacedElsewhere(id) {
		return r.removeLogin(ctx, s, id)
	}
	return r.ensureLogin(ctx, s, cluster)
}

func (r *reconciler) ensureLogin(ctx context.Context, s *scope, cluster *state.Cluster) error {
	id, login := cluster.ID, loginOf(cluster)
	digest := login.Digest(s.server.id)
	grant, listed := s.record.Logins[id]
	engineReady := s.applied.epoch == s.server.epoch
	if !engineReady || (grant == digest && s.applied.logins[id] == digest) {
		return nil
	}
	keys, err := r.config.Dir.Cluster(id).Keys()
	if err != nil {
		return nil //nolint:nilerr // the cluster's Ready condition reports it
	}

	// The record lists the cluster first, so that a login that is only half written is still removed.
	if !listed {
		if err := r.updateLogins(s, func(w *state.Workspace) { w.Logins[id] = "" }); err != nil {
			return err
		}
	}
	delete(s.applied.logins, id)
	if err := s.server.client.EnsureLogin(ctx, login, keys); err != nil {
		return err
	}
	s.applied.logins[id] = digest
	return r.updateLogins(s, func(w *state.Workspace) { w.Logins[id] = digest })
}

// removeLogin removes a cluster's login from the server and from the record. If another host has the cluster now, the
// login stays in the server.
func (r *reconciler) removeLogin(ctx context.Context, s *scope, id state.ID) error {
	if _, listed := s.record.Logins[id]; !listed {
		return nil
	}
	delete(s.applied.logins, id)
	if !r.config.Hosts.PlacedElsewhere(id) {
		if err := s.server.client.RemoveLogin(ctx, id); err != nil {
			return err
		}
	}
	return r.updateLogins(s, func(w *state.Workspace) { delete(w.Logins, id) })
}

// updateLogins is updateRecord, and also has the workspace's clusters reconciled.
func (r *reconciler) updateLogins(s *scope, edit func(*state.Workspace)) error {
	defer r.config.Changed(s.name)
	return s.updateRecord(edit)
}
