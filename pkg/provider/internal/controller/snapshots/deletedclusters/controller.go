// Package deletedclusters shows each workspace its deleted clusters as DeletedCluster objects, and serves what users
// ask for on them: an undelete, or a purge. The snapshot records are authoritative, so a lost object is created again.
package deletedclusters

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/kube/bounds"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/records"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
	"slipway.dev/slipway/pkg/provider/internal/fairness"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/queue"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const (
	workers          = 16
	reconcileTimeout = time.Minute
	maxBackoff       = 15 * time.Second
	// recordDelay is how long another host's record may take to arrive after that host has created its object.
	recordDelay = 10 * time.Second
	// maxUndeleteError is the maximum length of status.undeleteError.
	maxUndeleteError = 1024
)

// Controller reconciles every workspace's DeletedClusters. Its queue holds their keys.
type Controller struct {
	cache    *kcpwatch.Cache
	hosts    hosts.Registry
	data     *snapshotdata.Store
	queue    queue.Queue[kcpwatch.Key]
	fairness fairness.Limiter
}

// NewController returns a Controller that has registered with the informers and the records.
func NewController(kcp *kcpwatch.Watcher, registry hosts.Registry, data *snapshotdata.Store) *Controller {
	q := fairness.NewQueue(100*time.Millisecond, maxBackoff)
	c := &Controller{cache: &kcp.Cache, hosts: registry, data: data, queue: q}
	kcp.AddHandler(kcpwatch.Handler{
		DeletedClusterChanged: q.Add,
		WorkspaceChanged:      c.enqueueWorkspace,
		AllChanged: func() {
			for _, workspace := range kcp.Cache.BoundWorkspaces() {
				c.enqueueWorkspace(workspace)
			}
		},
	})
	data.Records.AddHandler(func(record *state.Snapshot) {
		if record.IsDeletedCluster() {
			q.Add(records.DeletedClusterKey(record))
		}
	})
	return c
}

// enqueueWorkspace queues a key with no name, which stands for all of a workspace's keys. A worker lists those, so that
// the informer's handler does not.
func (c *Controller) enqueueWorkspace(workspace logicalcluster.Name) {
	c.queue.Add(kcpwatch.Key{LogicalCluster: workspace})
}

// Run reconciles until ctx ends.
func (c *Controller) Run(ctx context.Context) { c.queue.Run(ctx, workers, c.work) }

func (c *Controller) work(ctx context.Context, key kcpwatch.Key) error {
	if key.Name == "" {
		c.expand(key.LogicalCluster)
		return nil
	}
	if !c.fairness.TryAcquire(key) {
		return queue.ErrSkipped
	}
	defer c.fairness.Release(key, c.queue.Add)
	err := c.reconcile(ctx, key)
	if reconcile.IsFailure(err) && !apierrors.IsNotFound(err) {
		slog.Error("reconcile a deleted cluster", "logicalCluster", key.LogicalCluster, "name", key.Name, "error", err)
	}
	return err
}

// expand queues each of a workspace's keys that has an object or a record.
func (c *Controller) expand(workspace logicalcluster.Name) {
	for _, object := range c.cache.DeletedClusters(workspace) {
		c.queue.Add(kcpwatch.KeyOf(object))
	}
	for _, record := range c.data.Records.InWorkspace(workspace) {
		if record.IsDeletedCluster() {
			c.queue.Add(records.DeletedClusterKey(record))
		}
	}
}

func (c *Controller) reconcile(ctx context.Context, key kcpwatch.Key) error {
	object, workspace := c.cache.DeletedCluster(key)
	if workspace == nil || !c.hosts.OwnsKey(key.LogicalCluster.String()) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()

	switch record := c.data.Records.ForDeletedCluster(key); {
	case object != nil:
		return c.reconcileObject(ctx, &scope{workspace, kube.DeletedClusters.On(workspace.Client), object, record})
	case record != nil:
		return c.createObject(ctx, workspace, record)
	}
	return nil
}

// scope is one reconciliation of one DeletedCluster.
type scope struct {
	workspace *kcpwatch.Workspace
	client    kube.Client[v1alpha1.DeletedCluster]
	object    *v1alpha1.DeletedCluster
	// record is nil if no such cluster is kept.
	record *state.Snapshot
}

func (s *scope) removeFinalizer(ctx context.Context) error {
	return objects.RemoveFinalizer(ctx, s.client, s.object, v1alpha1.DeletedClusterFinalizer)
}

func (c *Controller) reconcileObject(ctx context.Context, s *scope) error {
	switch {
	case s.record == nil:
		return c.deleteObject(ctx, s)
	case s.object.DeletionTimestamp != nil:
		return c.purge(ctx, s)
	}
	return c.updateObject(ctx, s)
}

// deleteObject deletes a DeletedCluster that has no record. Its finalizer is removed first, so that the deletion can
// never be mistaken for a user's purge.
func (c *Controller) deleteObject(ctx context.Context, s *scope) error {
	if wait := time.Until(s.object.CreationTimestamp.Add(recordDelay)); wait > 0 && c.hosts.MultiHost() {
		c.queue.AddAfter(kcpwatch.KeyOf(s.object), wait)
		return nil
	}
	if err := s.removeFinalizer(ctx); err != nil || s.object.DeletionTimestamp != nil {
		return err
	}
	return s.client.Delete(ctx, s.object.Name, s.object.UID)
}

// purge discards the data of a DeletedCluster that a user has deleted. If the object goes because its workspace or its
// binding does, the data stays until it expires.
func (c *Controller) purge(ctx context.Context, s *scope) error {
	if !slices.Contains(s.object.Finalizers, v1alpha1.DeletedClusterFinalizer) {
		return nil
	}
	unbinding, err := c.cache.IsUnbinding(ctx, logicalcluster.From(s.object))
	if err == nil && !unbinding {
		err = c.Discard(ctx, s.record)
	}
	if err != nil {
		return err
	}
	return s.removeFinalizer(ctx)
}

// updateObject serves a request to revoke or to undelete, and makes the object match its record, in one write.
func (c *Controller) updateObject(ctx context.Context, s *scope) error {
	next := s.object.DeepCopy()
	next.Status = statusOf(s.record)
	next.Status.UndeleteError = s.object.Status.UndeleteError
	if !slices.Contains(next.Finalizers, v1alpha1.DeletedClusterFinalizer) {
		next.Finalizers = append(next.Finalizers, v1alpha1.DeletedClusterFinalizer)
	}
	if metav1.HasAnnotation(next.ObjectMeta, v1alpha1.RevokeLoginsAnnotation) {
		revoked, err := c.data.Records.Update(s.record, func(r *state.Snapshot) {
			r.Last.Credentials, r.Last.Revocation.Time = nil, time.Now().UTC()
		})
		if err != nil {
			return err
		}
		s.record = revoked
		delete(next.Annotations, v1alpha1.RevokeLoginsAnnotation)
	}
	if name, requested := next.Annotations[v1alpha1.UndeleteAsAnnotation]; requested {
		err := c.undelete(ctx, s, cmp.Or(name, s.record.ClusterName))
		if reconcile.NeedsRetry(err) {
			return err
		}
		next.Status.UndeleteError = bounds.Truncate(reconcile.StateOf(err).Message, maxUndeleteError)
		delete(next.Annotations, v1alpha1.UndeleteAsAnnotation)
	}
	if equality.Semantic.DeepEqual(next, s.object) {
		return nil
	}
	_, err := s.client.Update(ctx, next)
	return err
}

// createObject creates a record's DeletedCluster. It leaves out the Cluster's labels: a GitOps tool that prunes by
// label would delete the object, and so purge the cluster.
func (c *Controller) createObject(ctx context.Context, workspace *kcpwatch.Workspace, record *state.Snapshot) error {
	if unbinding, err := c.cache.IsUnbinding(ctx, records.KeyOf(record).LogicalCluster); unbinding || err != nil {
		return err
	}
	_, err := kube.DeletedClusters.On(workspace.Client).Create(ctx, &v1alpha1.DeletedCluster{
		ObjectMeta: metav1.ObjectMeta{
			Name:        objectName(record),
			Annotations: objects.OwnerAnnotations(record.OwnerUser),
			Finalizers:  []string{v1alpha1.DeletedClusterFinalizer},
		},
		Status: statusOf(record),
	})
	return utilerrors.FilterOut(err, apierrors.IsAlreadyExists)
}

// Publish creates the DeletedCluster of a Cluster that is about to go, if its data is kept. So whoever has waited for
// the deletion finds the DeletedCluster at once.
func (c *Controller) Publish(ctx context.Context, workspace *kcpwatch.Workspace, cluster *v1alpha1.Cluster) error {
	record := c.data.Records.Get(state.SnapshotID(logicalcluster.From(cluster).String(), string(cluster.UID)))
	if record == nil || !record.IsDeletedCluster() {
		return nil
	}
	if cluster.PurgesOnDeletion() { // The purge was asked for after the last snapshot had been taken.
		return c.Discard(ctx, record)
	}
	if err := c.createObject(ctx, workspace, record); err != nil { // The reconciler tries again.
		slog.Warn("create a DeletedCluster", record.LogAttr(), "error", err)
	}
	return nil
}

// Discard has the data of a deleted cluster removed, unless the operator has recovered it as a Snapshot meanwhile.
func (c *Controller) Discard(ctx context.Context, record *state.Snapshot) error {
	return c.data.DiscardIf(ctx, record, (*state.Snapshot).IsDeletedCluster)
}

func objectName(record *state.Snapshot) string { return records.DeletedClusterKey(record).Name }

func statusOf(record *state.Snapshot) v1alpha1.DeletedClusterStatus {
	return v1alpha1.DeletedClusterStatus{
		ClusterName: record.ClusterName,
		ClusterID:   string(record.Contents.Cluster),
		Version:     record.Contents.Version,
		SizeBytes:   record.Size,
		DeletedAt:   new(metav1.NewMicroTime(record.Contents.Taken.Truncate(time.Microsecond))),
		ExpiresAt:   records.StatusTime(record.Expires),
	}
}
