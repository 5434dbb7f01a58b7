// Package catalogs shows every bound workspace the operator's catalogue, as its Catalog.
package catalogs

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

const (
	workers      = 4
	writeTimeout = 30 * time.Second
)

// Controller keeps the Catalogs.
type Controller struct {
	kcp     *kcpwatch.Watcher
	current func() v1alpha1.CatalogStatus
	queue   workqueue.TypedRateLimitingInterface[logicalcluster.Name]
}

// NewController returns a Controller that hears from kcp. ShardsChanged has it ask current again.
func NewController(kcp *kcpwatch.Watcher, current func() v1alpha1.CatalogStatus) *Controller {
	c := &Controller{kcp, current, workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[logicalcluster.Name](20*time.Millisecond, time.Minute))}
	kcp.Notify(c)
	return c
}

// Run returns when ctx ends.
func (c *Controller) Run(ctx context.Context) {
	context.AfterFunc(ctx, c.queue.ShutDown)
	var running sync.WaitGroup
	defer running.Wait()
	for range workers {
		running.Go(func() {
			for name, closed := c.queue.Get(); !closed; name, closed = c.queue.Get() {
				if err := c.reconcile(ctx, name); err == nil {
					c.queue.Forget(name)
				} else if c.queue.AddRateLimited(name); ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(err) {
					slog.Error("write a Catalog", "logicalCluster", name, "error", err)
				}
				c.queue.Done(name)
			}
		})
	}
}

func (c *Controller) reconcile(ctx context.Context, name logicalcluster.Name) (err error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	switch have, workspace := c.kcp.Catalog(name); {
	case workspace == nil:
	case have == nil:
		_, err = kube.Catalogs.On(workspace.Client).Create(ctx, &v1alpha1.Catalog{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.CatalogName}, Status: c.current()})
	case !equality.Semantic.DeepEqual(have.Status, c.current()):
		_, err = kube.Catalogs.On(workspace.Client).Update(ctx, &v1alpha1.Catalog{ObjectMeta: *have.ObjectMeta.DeepCopy(), Status: c.current()})
	}
	return err
}

// ClusterChanged implements kcpwatch.Handler.
func (*Controller) ClusterChanged(kcpwatch.Key) {}

// SecretChanged implements kcpwatch.Handler.
func (*Controller) SecretChanged(logicalcluster.Name, v1alpha1.SecretReference) {}

// WorkspaceChanged implements kcpwatch.Handler.
func (c *Controller) WorkspaceChanged(name logicalcluster.Name) { c.queue.Add(name) }

// ShardsChanged implements kcpwatch.Handler.
func (c *Controller) ShardsChanged() {
	for _, name := range c.kcp.Bound() {
		c.queue.Add(name)
	}
}
