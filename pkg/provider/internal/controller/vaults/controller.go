// Package vaults gives each bound workspace its Vault, and each cluster its login there.
//
// It has workers of its own, so a vault server that is away or hangs holds up no cluster.
package vaults

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/queue"
)

const (
	workers          = 16
	reconcileTimeout = time.Minute
	maxRetryPause    = 15 * time.Second
)

// errWaiting asks for another try, with back-off, and is not logged.
var errWaiting = errors.New("waiting")

// Problem is why a vault cannot be used, in words for a tenant. With no Reason, nothing is known yet.
type Problem conditions.State

// Config configures a Controller.
type Config struct {
	KCP   *kcpwatch.Watcher
	Hosts hosts.Registry
	Dir   state.Dir
	// FrontURL and FrontCA are where users reach the front, and what verifies it.
	FrontURL, FrontCA string
	Server            Server
	Snapshots         *snapshots.Controller
	// Changed hears that Check may answer otherwise for a workspace's clusters, or for all if that is empty.
	Changed func(logicalcluster.Name)
}

// Controller reconciles every workspace's Vault.
type Controller struct {
	config  Config
	queue   queue.Queue[logicalcluster.Name]
	connect func() (serverClient, error)
	health  atomic.Pointer[health]

	mu         sync.Mutex
	workspaces map[logicalcluster.Name]*memory
}

// memory is what this run of the provider knows of a workspace.
type memory struct {
	// asked and problem are guarded by the Controller's lock.
	asked   map[state.ID]bool
	problem *Problem

	// mounted is the server's spell in which the engine was last seen to exist, and granted holds the digests of the logins
	// that have been written since. Only the worker that holds the workspace touches them.
	mounted int
	granted map[state.ID]string
}

// NewController returns a Controller that hears from config.KCP.
func NewController(config Config) *Controller {
	c := &Controller{
		config: config, connect: publishedClient(config.Dir), workspaces: map[logicalcluster.Name]*memory{},
		queue: queue.New[logicalcluster.Name](20*time.Millisecond, maxRetryPause),
	}
	c.health.Store(&health{problem: &Problem{}})
	config.KCP.AddHandler(kcpwatch.Handler{WorkspaceChanged: c.WorkspaceChanged, AllChanged: c.queueAll})
	return c
}

// Run reconciles until ctx ends. It leaves the vault server running.
func (c *Controller) Run(ctx context.Context) error {
	stop := c.queue.Start(ctx, workers, c.work)
	defer stop()
	return c.config.Server.tend(ctx, c.config.Dir, c.connect, func(now *health) {
		c.health.Store(now)
		c.queueAll()
		c.config.Changed("")
	})
}

func (c *Controller) work(ctx context.Context, name logicalcluster.Name) {
	attempt, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	err := c.reconcile(attempt, name)
	if err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) && !errors.Is(err, errWaiting) {
		slog.Error("reconcile a vault", "logicalCluster", name, "error", err)
	}
	c.queue.RetryIfFailed(name, err)
}

// remember calls use under the lock.
func (c *Controller) remember(name logicalcluster.Name, use func(*memory)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.workspaces[name] == nil {
		c.workspaces[name] = &memory{asked: map[state.ID]bool{}, granted: map[state.ID]string{}}
	}
	use(c.workspaces[name])
}

// forget drops what is known of a workspace that has nothing in the server, unless a cluster waits.
func (c *Controller) forget(name logicalcluster.Name) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.workspaces[name]; m != nil && len(m.asked) == 0 {
		delete(c.workspaces, name)
	}
}

// WorkspaceChanged queues a workspace.
func (c *Controller) WorkspaceChanged(name logicalcluster.Name) { c.queue.Add(name) }

// queueAll queues each workspace that is bound, or has a record.
func (c *Controller) queueAll() {
	for _, name := range c.config.KCP.Cache.BoundWorkspaces() {
		c.queue.Add(name)
	}
	recorded, err := c.config.Dir.Workspaces().List()
	if err != nil {
		slog.Error("list the workspaces that have a vault", "error", err)
	}
	for _, name := range recorded {
		c.queue.Add(logicalcluster.Name(name))
	}
}
