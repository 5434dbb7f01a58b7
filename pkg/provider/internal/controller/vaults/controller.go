// Package vaults gives each bound workspace its Vault and a secrets engine in the vault server, and each cluster its
// login there. Start with reconcile.go, which lists the phases.
//
// It has its own workers, so a vault server that is down or hangs holds up no cluster.
package vaults

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/queue"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const (
	workers          = 16
	reconcileTimeout = time.Minute
	maxBackoff       = 15 * time.Second
	// revokeTimeout is how long a cluster's deletion waits for the vault server.
	revokeTimeout = 3 * time.Second
)

// Config configures a Controller.
type Config struct {
	KCP      *kcpwatch.Watcher
	Hosts    hosts.Registry
	Policies *policies.Controller
	Dir      state.Dir
	// FrontURL is where users reach the front, and FrontCA verifies it.
	FrontURL, FrontCA string
	Server            Server
	Snapshots         *snapshots.Controller
	// Changed is called when RequestLogin may have a new answer for a workspace's clusters. An empty name means all.
	Changed func(logicalcluster.Name)
}

// Controller reconciles every workspace's Vault. Its queue holds logical clusters.
type Controller struct {
	Usage *UsageTracker

	config     *Config
	queue      queue.Queue[logicalcluster.Name]
	reconciler *reconciler
	connect    func() (serverClient, error)
	server     atomic.Pointer[serverState]
}

// NewController returns a Controller that has registered with the host's informers.
func NewController(config Config) *Controller {
	c := &Controller{
		config:     &config,
		queue:      queue.New[logicalcluster.Name](20*time.Millisecond, maxBackoff),
		reconciler: &reconciler{config: &config, requests: newLoginRequests()},
		connect:    publishedClient(config.Dir),
	}
	c.server.Store(&serverState{err: errNotChecked})
	c.Usage = newUsageTracker(c.config, c.server.Load)
	c.reconciler.usage = c.Usage
	config.KCP.AddHandler(kcpwatch.Handler{WorkspaceChanged: c.queue.Add, AllChanged: c.enqueueAll})
	return c
}

// Run reconciles until ctx ends. It leaves the vault server running.
func (c *Controller) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	monitor := &serverMonitor{connect: c.connect, onChange: func(server *serverState) {
		c.server.Store(server)
		c.enqueueAll()
		c.config.Changed("")
	}}
	group.Go(func() error { return monitor.run(ctx, c.config.Server, c.config.Dir) })
	group.Go(func() error { c.Usage.run(ctx); return nil })
	c.queue.Run(ctx, workers, c.work)
	return group.Wait()
}

func (c *Controller) work(ctx context.Context, name logicalcluster.Name) error {
	attempt, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	err := c.reconciler.reconcile(attempt, name, c.server.Load())
	if reconcile.IsFailure(err) && ctx.Err() == nil {
		slog.Error("reconcile a vault", "logicalCluster", name, "error", err)
	}
	return err
}

// enqueueAll queues each workspace that is bound, or has a record.
func (c *Controller) enqueueAll() {
	c.queue.AddAll(c.config.KCP.Cache.BoundWorkspaces())
	recorded, err := c.config.Dir.Workspaces().List()
	if err != nil {
		slog.Error("list the workspaces that have a vault", "error", err)
	}
	for _, name := range recorded {
		c.queue.Add(logicalcluster.Name(name))
	}
}

// WorkspaceChanged queues a workspace.
func (c *Controller) WorkspaceChanged(name logicalcluster.Name) { c.queue.Add(name) }

// CheckServer returns why the vault server could not be used at its last health check. It makes no request.
func (c *Controller) CheckServer() error { return c.server.Load().err }

// Grant returns the digest of a cluster's current login, and whether the workspace's record lists the cluster at all.
func (c *Controller) Grant(cluster *state.Cluster) (grant string, listed bool) {
	// The workspace's own reconciliation reports a record that cannot be read.
	if record, _ := c.config.Dir.Workspaces().Load(cluster.Owner.LogicalCluster); record != nil {
		grant, listed = record.Logins[cluster.ID]
	}
	return grant, listed
}

// RequestLogin returns nil if a cluster's login matches the cluster's saved record. Otherwise it has the login created,
// changed or removed, and returns a waiting error for the tenant. That error has no reason until the server's first
// health check.
func (c *Controller) RequestLogin(cluster *state.Cluster) error {
	grant, listed := c.Grant(cluster)
	if !cluster.Secrets.Enabled && !listed {
		return nil
	}
	server := c.server.Load()
	if server.err != nil {
		return server.err // Config.Changed is called for all workspaces when the server is back.
	}
	if cluster.Secrets.Enabled && grant == loginOf(cluster).Digest(server.id) {
		return nil
	}

	name, requests := logicalcluster.Name(cluster.Owner.LogicalCluster), c.reconciler.requests
	requests.add(name, cluster.ID)
	if requests.isFailing(name) {
		return &reconcile.WaitingError{State: setupFailed} // The workspace is being retried with backoff.
	}
	c.queue.Add(name)
	return reconcile.Waiting(v1alpha1.ReasonStarting, "bringing the cluster's login to the vault up to date")
}

// RevokeTokens revokes the tokens of a cluster that has stopped for good: at once if the server answers, and otherwise
// as soon as it does.
func (c *Controller) RevokeTokens(ctx context.Context, cluster *state.Cluster) {
	defer c.queue.Add(logicalcluster.Name(cluster.Owner.LogicalCluster))
	server := c.server.Load()
	if _, listed := c.Grant(cluster); !listed || server.err != nil || c.config.Hosts.PlacedElsewhere(cluster.ID) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, revokeTimeout)
	defer cancel()
	if err := server.client.RevokeTokens(ctx, cluster.ID); err != nil {
		slog.Warn("revoke a cluster's tokens in the vault", cluster.LogAttr(), "error", err)
	}
}
