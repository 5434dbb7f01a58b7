// Package catalogs reconciles each bound workspace's Catalog object, which shows the operator's catalog and
// templates.
package catalogs

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/queue"
)

const (
	workers          = 16
	reconcileTimeout = 30 * time.Second
	// quietRetries is how many refused writes in a row are not logged, which covers 5 s of backoff. kcp refuses writes
	// briefly while the cache lags, as when a workspace is being deleted.
	quietRetries = 8
)

// Controller reconciles every workspace's Catalog.
type Controller struct {
	cache    *kcpwatch.Cache
	hosts    hosts.Registry
	desired  func() v1alpha1.CatalogStatus
	policies *policies.Controller
	// templates are the operator's.
	templates *kube.Cache[v1alpha1.ClusterTemplate]
	queue     queue.Queue[logicalcluster.Name]
}

// NewController returns a Controller that has registered with the informers. It writes what desired returns, so
// kcp.EnqueueAll has to be called when that changes.
func NewController(
	kcp *kcpwatch.Watcher, registry hosts.Registry, limits *policies.Controller, desired func() v1alpha1.CatalogStatus,
) *Controller {
	q := queue.New[logicalcluster.Name](20*time.Millisecond, time.Minute)
	kcp.AddHandler(kcpwatch.Handler{
		WorkspaceChanged: q.Add,
		AllChanged:       func() { q.AddAll(kcp.Cache.BoundWorkspaces()) },
	})
	templates := kube.NewCache(kube.ClusterTemplates.On(kcp.ExportClient()), func(old, now *v1alpha1.ClusterTemplate) {
		q.AddAll(kcp.Cache.BoundWorkspaces())
		kcp.TemplateChanged("", cmp.Or(now, old).Name)
	})
	return &Controller{
		cache: &kcp.Cache, hosts: registry, desired: desired, policies: limits, templates: templates, queue: q,
	}
}

// Run reconciles until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { c.templates.Run(ctx) })
	running.Go(func() {
		select {
		case <-ctx.Done():
		case <-c.templates.Synced():
			c.queue.AddAll(c.cache.BoundWorkspaces())
		}
	})
	c.queue.Run(ctx, workers, c.work)
}

func (c *Controller) work(ctx context.Context, name logicalcluster.Name) error {
	err := c.reconcile(ctx, name)
	refused := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) ||
		apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
	cacheLags := refused && c.queue.NumRequeues(name) < quietRetries
	if err != nil && ctx.Err() == nil && !cacheLags {
		slog.Error("write a Catalog", "logicalCluster", name, "error", err)
	}
	return err
}

func (c *Controller) reconcile(ctx context.Context, name logicalcluster.Name) (err error) {
	cached, workspace := c.cache.Catalog(name)
	if workspace == nil || !c.hosts.OwnsKey(name.String()) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()

	client, next := kube.Catalogs.On(workspace.Client), &v1alpha1.Catalog{Status: c.desired()}
	c.addTemplates(&next.Status, name, cached)
	switch {
	case cached == nil:
		next.Name = v1alpha1.CatalogName
		_, err = client.Create(ctx, next)
	case !equality.Semantic.DeepEqual(cached.Status, next.Status):
		next.ObjectMeta = *cached.ObjectMeta.DeepCopy()
		_, err = client.Update(ctx, next)
	}
	return err
}
