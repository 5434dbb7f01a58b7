// Package quotas reconciles each bound workspace's WorkspaceQuota object, which shows the workspace's limits and usage,
// and warns when a limit is near. It enforces nothing.
package quotas

import (
	"context"
	"log/slog"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/queue"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const (
	workers          = 4
	reconcileTimeout = 30 * time.Second
)

// Vaults measures the workspaces' Vaults.
type Vaults interface {
	// Usage returns a Vault's last known usage. ok is false if there is none.
	Usage(workspace logicalcluster.Name) (usage vault.Usage, ok bool)
	// OnUsageChange sets the function that is called when Usage has a new answer.
	OnUsageChange(func(logicalcluster.Name))
}

// Config configures a Controller.
type Config struct {
	KCP      *kcpwatch.Watcher
	Hosts    hosts.Registry
	Policies *policies.Controller
	Vaults   Vaults
}

// Controller reconciles every workspace's WorkspaceQuota.
type Controller struct {
	config Config
	queue  queue.Queue[logicalcluster.Name]
}

// NewController returns a Controller that has registered with config's KCP, Policies and Vaults.
func NewController(config Config) *Controller {
	q := queue.New[logicalcluster.Name](20*time.Millisecond, time.Minute)
	config.KCP.AddHandler(kcpwatch.Handler{
		WorkspaceChanged: q.Add,
		QuotaChanged:     q.Add,
		ClusterChanged:   func(key kcpwatch.Key) { q.Add(key.LogicalCluster) },
		AllChanged:       func() { q.AddAll(config.KCP.Cache.BoundWorkspaces()) },
	})
	config.Policies.OnUsageChange(q.Add)
	config.Vaults.OnUsageChange(q.Add)
	return &Controller{config: config, queue: q}
}

// Run reconciles until ctx ends.
func (c *Controller) Run(ctx context.Context) { c.queue.Run(ctx, workers, c.work) }

func (c *Controller) work(ctx context.Context, name logicalcluster.Name) error {
	attempt, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	err := c.reconcile(attempt, name)
	// kcp refuses these writes while the cache lags, as when a workspace is being bound or deleted.
	if apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return reconcile.ErrRetry
	}
	if reconcile.IsFailure(err) && ctx.Err() == nil {
		slog.Error("write a WorkspaceQuota", "logicalCluster", name, "error", err)
	}
	return err
}

func (c *Controller) reconcile(ctx context.Context, name logicalcluster.Name) (err error) {
	quota, workspace := c.config.KCP.Cache.Quota(name)
	if workspace == nil || !c.config.Hosts.OwnsKey(name.String()) {
		return nil
	}
	report, ok := c.config.Policies.Report(name)
	if !ok {
		return nil // the first count requeues the workspace
	}
	client := kube.WorkspaceQuotas.On(workspace.Client)
	if quota == nil {
		quota = &v1alpha1.WorkspaceQuota{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.WorkspaceQuotaName}}
		if quota, err = client.Create(ctx, quota); err != nil {
			return err
		}
	}

	next := quota.DeepCopy()
	next.Status.Limits, next.Status.Restrictions = report.Limits, report.Restrictions
	if usage, known := c.config.Vaults.Usage(name); known {
		addVaultUsage(next.Status.Limits, usage)
	} else {
		keepVaultUsage(next.Status.Limits, quota.Status.Limits)
	}
	addDatastoreUsage(next.Status.Limits, c.config.KCP.Cache.Clusters(name))
	setNearLimit(next)
	if _, err := objects.UpdateStatus(ctx, client, quota, next); err != nil {
		return err
	}
	for _, warning := range newWarnings(quota.Status.Limits, next.Status.Limits) {
		workspace.RecordEvent(ctx, objects.ControllerRef(kube.WorkspaceQuotas.Name, quota),
			corev1.EventTypeWarning, warning.Reason, warning.Message)
	}
	return nil
}
