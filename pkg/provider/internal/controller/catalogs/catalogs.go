// Package catalogs shows every bound workspace the operator's catalogue, as its Catalog.
package catalogs

import (
	"context"
	"log/slog"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/queue"
)

const (
	workers      = 4
	writeTimeout = 30 * time.Second
	// quietRetries is how many refusals in a row go unlogged (5 s of backoff). kcp refuses writes briefly while the cache
	// lags, as when a workspace is being deleted.
	quietRetries = 8
)

// Controller keeps the Catalogs.
type Controller struct {
	kcp     *kcpwatch.Watcher
	hosts   hosts.Registry
	current func() v1alpha1.CatalogStatus
	queue   queue.Queue[logicalcluster.Name]
}

// NewController returns a Controller that hears from kcp. It shows what current returns.
func NewController(kcp *kcpwatch.Watcher, registry hosts.Registry, current func() v1alpha1.CatalogStatus) *Controller {
	c := &Controller{kcp: kcp, hosts: registry, current: current, queue: queue.New[logicalcluster.Name](20*time.Millisecond, time.Minute)}
	kcp.AddHandler(kcpwatch.Handler{WorkspaceChanged: c.queue.Add, AllChanged: c.QueueAll})
	return c
}

// Run reconciles until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	stop := c.queue.Start(ctx, workers, c.work)
	defer stop()
	<-ctx.Done()
}

func (c *Controller) work(ctx context.Context, name logicalcluster.Name) {
	err := c.reconcile(ctx, name)
	refused := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
	cacheLags := refused && c.queue.NumRequeues(name) < quietRetries
	if err != nil && ctx.Err() == nil && !cacheLags {
		slog.Error("write a Catalog", "logicalCluster", name, "error", err)
	}
	c.queue.RetryIfFailed(name, err)
}

func (c *Controller) reconcile(ctx context.Context, name logicalcluster.Name) (err error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	switch have, workspace := c.kcp.Cache.Catalog(name); {
	case workspace == nil, !c.hosts.OwnsKey(name.String()):
	case have == nil:
		_, err = kube.Catalogs.On(workspace.Client).Create(ctx, &v1alpha1.Catalog{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.CatalogName}, Status: c.current()})
	case !equality.Semantic.DeepEqual(have.Status, c.current()):
		_, err = kube.Catalogs.On(workspace.Client).Update(ctx, &v1alpha1.Catalog{ObjectMeta: *have.ObjectMeta.DeepCopy(), Status: c.current()})
	}
	return err
}

// QueueAll has every bound workspace's Catalog compared with the catalogue again.
func (c *Controller) QueueAll() {
	for _, name := range c.kcp.Cache.BoundWorkspaces() {
		c.queue.Add(name)
	}
}
