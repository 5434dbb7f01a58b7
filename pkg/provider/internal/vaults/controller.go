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
	"k8s.io/client-go/util/workqueue"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/snapshots"
)

const (
	workers          = 16
	reconcileTimeout = time.Minute
	maxRetryPause    = 15 * time.Second
)

// errWaiting asks for another try, with back-off, and is not logged.
var errWaiting = errors.New("waiting")

// Problem is why a vault cannot be used, in words for a tenant. With no Reason, nothing is known yet.
type Problem struct{ Reason, Message string }

// Config configures a Controller.
type Config struct {
	KCP *kcpwatch.Watcher
	Dir state.Dir
	// FrontURL and FrontCA are where users reach the front, and what verifies it.
	FrontURL, FrontCA string
	Server            Server
	Snapshots         *snapshots.Controller
	// Changed hears that Check may answer otherwise for a workspace's clusters, or for all if that is empty.
	Changed func(logicalcluster.Name)
}

// Controller reconciles every workspace's Vault.
type Controller struct {
	config Config
	queue  workqueue.TypedRateLimitingInterface[logicalcluster.Name]
	health atomic.Pointer[health]

	mu         sync.Mutex
	workspaces map[logicalcluster.Name]*memory
}

// memory is what this run of the provider knows of a workspace.
type memory struct {
	// asked and problem are guarded by the Controller's lock.
	asked   map[state.ID]bool
	problem *Problem

	// mounted is the server's spell in which the engine was made sure of, and granted holds the digests
	// of the logins that were since. Only the worker that holds the workspace touches them.
	mounted int
	granted map[state.ID]string
}

// NewController returns a Controller that hears from config.KCP.
func NewController(config Config) *Controller {
	c := &Controller{
		config: config, workspaces: map[logicalcluster.Name]*memory{},
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[logicalcluster.Name](20*time.Millisecond, maxRetryPause)),
	}
	c.health.Store(&health{problem: &Problem{}})
	config.KCP.Notify(c)
	return c
}

// Run reconciles until ctx ends. It leaves the vault server running.
func (c *Controller) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	defer c.queue.ShutDown()
	for range workers {
		running.Go(func() {
			for c.work(ctx) {
			}
		})
	}
	return c.config.Server.tend(ctx, c.config.Dir, func(now *health) {
		c.health.Store(now)
		c.ShardsChanged()
		c.config.Changed("")
	})
}

func (c *Controller) work(ctx context.Context) (more bool) {
	name, closed := c.queue.Get()
	if closed || ctx.Err() != nil {
		return false
	}
	defer c.queue.Done(name)
	attempt, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	err := c.reconcile(attempt, name)
	if err == nil {
		c.queue.Forget(name)
		return true
	}
	if ctx.Err() == nil && !apierrors.IsConflict(err) && !errors.Is(err, errWaiting) {
		slog.Error("reconcile a vault", "logicalCluster", name, "error", err)
	}
	c.queue.AddRateLimited(name)
	return true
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

// ClusterChanged implements kcpwatch.Handler.
func (*Controller) ClusterChanged(kcpwatch.Key) {}

// SecretChanged implements kcpwatch.Handler.
func (*Controller) SecretChanged(logicalcluster.Name, v1alpha1.SecretReference) {}

// WorkspaceChanged implements kcpwatch.Handler.
func (c *Controller) WorkspaceChanged(name logicalcluster.Name) { c.queue.Add(name) }

// ShardsChanged implements kcpwatch.Handler.
func (c *Controller) ShardsChanged() {
	for _, name := range c.config.KCP.Bound() {
		c.queue.Add(name)
	}
	recorded, err := c.config.Dir.Workspaces()
	if err != nil {
		slog.Error("list the workspaces that have a vault", "error", err)
	}
	for _, name := range recorded {
		c.queue.Add(logicalcluster.Name(name))
	}
}
