package vaults

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
)

// revokeTimeout is how long a cluster's deletion waits for the vault server.
const revokeTimeout = 3 * time.Second

func loginOf(cluster *state.Cluster) vault.Login {
	return vault.Login{Workspace: vault.Workspace(cluster.Owner.LogicalCluster), Cluster: cluster.ID, Write: cluster.Secrets.Write, Paths: cluster.Secrets.Paths}
}

// Grant returns the digest of a cluster's present login, and whether the workspace's record lists the cluster at all.
func (c *Controller) Grant(cluster *state.Cluster) (grant string, listed bool) {
	if record, _ := c.config.Dir.Workspaces().Load(cluster.Owner.LogicalCluster); record != nil { // the workspace's own pass reports a failure
		grant, listed = record.Logins[cluster.ID]
	}
	return grant, listed
}

// Check returns nil if a cluster's login is as its saved record asks. Otherwise it queues the workspace, and says what is
// awaited or wrong.
func (c *Controller) Check(cluster *state.Cluster) *Problem {
	name, server := logicalcluster.Name(cluster.Owner.LogicalCluster), c.health.Load()
	grant, listed := c.Grant(cluster)
	if (!cluster.Secrets.Enabled && !listed) || (cluster.Secrets.Enabled && server.problem == nil && grant == loginOf(cluster).Digest(server.id)) {
		return nil
	}
	if server.problem != nil {
		return server.problem // when that ends, every cluster is checked again
	}
	var problem *Problem
	c.remember(name, func(m *memory) { m.asked[cluster.ID], problem = true, m.problem })
	if problem != nil {
		return problem // and the workspace is tried again by itself
	}
	c.queue.Add(name)
	if _, binding, _ := c.config.KCP.Cache.Vault(name); binding == nil {
		return &Problem{v1alpha1.ReasonNotInstalled, "this workspace's binding has no vaults: ask the operator to run slipway install again"}
	}
	return &Problem{v1alpha1.ReasonStarting, "bringing the cluster's login to the vault up to date"}
}

// Retire ends the tokens of a cluster that has stopped for good: at once if the server answers, and
// otherwise as soon as it does.
func (c *Controller) Retire(ctx context.Context, cluster *state.Cluster) {
	defer c.queue.Add(logicalcluster.Name(cluster.Owner.LogicalCluster))
	server := c.health.Load()
	if _, listed := c.Grant(cluster); !listed || server.problem != nil || c.config.Hosts.PlacedElsewhere(cluster.ID) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, revokeTimeout)
	defer cancel()
	if err := server.client.RevokeTokens(ctx, cluster.ID); err != nil {
		slog.Warn("revoke a cluster's tokens in the vault", cluster.LogAttr(), "error", err)
	}
}

// ensureLogins makes and removes the logins of the workspace's clusters. It reads their own files, so it needs no word from
// their controller to remove one.
func (p *pass) ensureLogins(ctx context.Context) (err error) {
	ids := sets.New[state.ID]()
	p.remember(p.name, func(m *memory) { ids, m.asked = sets.KeySet(m.asked), map[state.ID]bool{} })
	if p.record == nil {
		return nil // making the engine brings its clusters back
	}
	for id := range ids.Union(sets.KeySet(p.record.Logins)) {
		if failure := p.ensureLogin(ctx, id); failure != nil {
			err = errors.Join(err, fmt.Errorf("the login of %s: %w", id, failure))
			p.remember(p.name, func(m *memory) { m.asked[id] = true })
		}
	}
	return err
}

func (p *pass) ensureLogin(ctx context.Context, id state.ID) error {
	dir := p.config.Dir.Cluster(id)
	cluster, err := dir.Load()
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil // its own Ready says so, and its login stays as it is
	}
	grant, listed := p.record.Logins[id]
	if cluster != nil && cluster.Lifecycle == state.Moving {
		return nil
	}
	if cluster == nil || cluster.Lifecycle != state.Active || !cluster.Secrets.Enabled || p.record.Unbound || p.config.Hosts.PlacedElsewhere(id) {
		if !listed {
			return nil
		}
		delete(p.memory.granted, id)
		if !p.config.Hosts.PlacedElsewhere(id) {
			if err := p.server.client.RemoveLogin(ctx, id); err != nil {
				return err
			}
		}
		return p.saveLogins(func(logins map[state.ID]string) { delete(logins, id) })
	}

	login := loginOf(cluster)
	digest := login.Digest(p.server.id)
	if (grant == digest && p.memory.granted[id] == digest) || p.memory.mounted != p.server.spell {
		return nil
	}
	keys, err := dir.Keys()
	if err != nil {
		return nil //nolint:nilerr // likewise
	}
	if !listed {
		if err := p.saveLogins(func(logins map[state.ID]string) { logins[id] = "" }); err != nil {
			return err
		}
	}
	delete(p.memory.granted, id)
	if err := p.server.client.EnsureLogin(ctx, login, keys); err != nil {
		return err
	}
	p.memory.granted[id] = digest
	return p.saveLogins(func(logins map[state.ID]string) { logins[id] = digest })
}

func (p *pass) saveLogins(change func(map[state.ID]string)) error {
	defer p.config.Changed(p.name)
	return p.save(func(w *state.Workspace) {
		logins := map[state.ID]string{}
		maps.Copy(logins, w.Logins)
		change(logins)
		w.Logins = logins
	})
}
