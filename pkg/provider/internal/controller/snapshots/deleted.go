package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/kube/bounds"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/queue"
)

const (
	deletedWorkers = 4
	// shareDelay is how long another host's record may take to get here, after that host has created its object.
	shareDelay = 10 * time.Second
	// maxUndeleteError is the bound of status.undeleteError.
	maxUndeleteError = 1024
)

// DeletedClusters shows each workspace its deleted clusters as DeletedCluster objects, and serves what users ask for
// on those: an undelete, or a purge. The records are the truth, so an object that is lost is made again.
type DeletedClusters struct {
	kcp    *kcpwatch.Watcher
	hosts  hosts.Registry
	ledger *ledger
	queue  queue.Queue[logicalcluster.Name]
	// discard is the Controller's.
	discard func(ctx context.Context, record *state.Snapshot, when func(*state.Snapshot) bool) error
}

func newDeletedClusters(c *Controller) *DeletedClusters {
	d := &DeletedClusters{
		kcp: c.config.KCP, hosts: c.config.Hosts, ledger: c.ledger, discard: c.discard,
		queue: queue.New[logicalcluster.Name](100*time.Millisecond, maxRetryPause),
	}
	d.ledger.deletedChanged = d.queue.Add
	d.kcp.AddHandler(kcpwatch.Handler{DeletedClusterChanged: d.queue.Add, WorkspaceChanged: d.queue.Add, AllChanged: func() {
		for _, in := range d.kcp.Cache.BoundWorkspaces() {
			d.queue.Add(in)
		}
	}})
	return d
}

// run reconciles until ctx ends.
func (d *DeletedClusters) run(ctx context.Context) {
	stop := d.queue.Start(ctx, deletedWorkers, func(ctx context.Context, in logicalcluster.Name) {
		err := d.reconcile(ctx, in)
		if err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			slog.Error("reconcile deleted clusters", "logicalCluster", in, "error", err)
		}
		d.queue.RetryIfFailed(in, err)
	})
	defer stop()
	<-ctx.Done()
}

// objectName returns the name of a record's DeletedCluster.
func objectName(record *state.Snapshot) string {
	return fmt.Sprintf("%s-%.8s", record.ClusterName, record.ID)
}

func statusOf(record *state.Snapshot) v1alpha1.DeletedClusterStatus {
	return v1alpha1.DeletedClusterStatus{
		ClusterName: record.ClusterName, ClusterID: string(record.Contents.Cluster), Version: record.Contents.Version, SizeBytes: record.Size,
		DeletedAt: new(metav1.NewMicroTime(record.Contents.Taken.Truncate(time.Microsecond))), ExpiresAt: optionalTime(record.Expires),
	}
}

// records returns a workspace's records of deleted clusters, by the names of their objects.
func (d *DeletedClusters) records(in logicalcluster.Name) map[string]*state.Snapshot {
	all := map[string]*state.Snapshot{}
	for _, record := range d.ledger.in(in) {
		if record.IsDeletedCluster() {
			all[objectName(record)] = record
		}
	}
	return all
}

func (d *DeletedClusters) reconcile(ctx context.Context, in logicalcluster.Name) (err error) {
	cached, workspace := d.kcp.Cache.DeletedClusters(in)
	if workspace == nil || !d.hosts.OwnsKey(in.String()) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	records := d.records(in)
	for _, object := range cached {
		record := records[object.Name]
		delete(records, object.Name)
		switch {
		case record == nil:
			err = errors.Join(err, d.removeObject(ctx, workspace, object))
		case object.DeletionTimestamp != nil:
			err = errors.Join(err, d.purge(ctx, workspace, object, record))
		default:
			err = errors.Join(err, d.updateObject(ctx, workspace, object, record))
		}
	}
	for _, record := range records {
		err = errors.Join(err, d.createObject(ctx, workspace, record))
	}
	return err
}

// Publish creates the DeletedCluster of a Cluster that is about to go, if it is kept, so that whoever has waited for
// the deletion finds it.
func (d *DeletedClusters) Publish(ctx context.Context, workspace *kcpwatch.Workspace, cluster *v1alpha1.Cluster) error {
	record := d.ledger.get(state.SnapshotID(logicalcluster.From(cluster).String(), string(cluster.UID)))
	if record == nil || !record.IsDeletedCluster() {
		return nil
	}
	if cluster.PurgesOnDeletion() { // which was asked for after the last snapshot was taken
		return d.Discard(ctx, record)
	}
	if err := d.createObject(ctx, workspace, record); err != nil { // reconcile tries again
		slog.Warn("create a DeletedCluster", record.LogAttr(), "error", err)
	}
	return nil
}

// createObject leaves out the Cluster's labels: a GitOps tool that prunes by label would delete the object, which is a purge.
func (d *DeletedClusters) createObject(ctx context.Context, workspace *kcpwatch.Workspace, record *state.Snapshot) error {
	if leaving, err := d.kcp.Cache.IsUnbinding(ctx, keyOf(record).LogicalCluster); leaving || err != nil {
		return err
	}
	_, err := kube.DeletedClusters.On(workspace.Client).Create(ctx, &v1alpha1.DeletedCluster{
		ObjectMeta: metav1.ObjectMeta{Name: objectName(record), Finalizers: []string{v1alpha1.DeletedClusterFinalizer}},
		Status:     statusOf(record),
	})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// removeObject deletes a DeletedCluster that stands for nothing. Its finalizer goes first, so that the deletion can
// never be taken for a user's purge.
func (d *DeletedClusters) removeObject(ctx context.Context, workspace *kcpwatch.Workspace, object *v1alpha1.DeletedCluster) error {
	if wait := time.Until(object.CreationTimestamp.Add(shareDelay)); wait > 0 && d.hosts.MultiHost() {
		d.queue.AddAfter(logicalcluster.From(object), wait)
		return nil
	}
	client := kube.DeletedClusters.On(workspace.Client)
	if err := objects.RemoveFinalizer(ctx, client, object, v1alpha1.DeletedClusterFinalizer); err != nil || object.DeletionTimestamp != nil {
		return err
	}
	return client.Delete(ctx, object.Name, object.UID)
}

// purge gives up the data of a DeletedCluster that a user has deleted. One that goes with its workspace or its
// binding stays until it expires.
func (d *DeletedClusters) purge(ctx context.Context, workspace *kcpwatch.Workspace, object *v1alpha1.DeletedCluster, record *state.Snapshot) error {
	if !slices.Contains(object.Finalizers, v1alpha1.DeletedClusterFinalizer) {
		return nil
	}
	leaving, err := d.kcp.Cache.IsUnbinding(ctx, logicalcluster.From(object))
	if err == nil && !leaving {
		err = d.Discard(ctx, record)
	}
	if err != nil {
		return err
	}
	return objects.RemoveFinalizer(ctx, kube.DeletedClusters.On(workspace.Client), object, v1alpha1.DeletedClusterFinalizer)
}

// Discard has the data of a deleted cluster removed, unless the operator has made a Snapshot of it meanwhile.
func (d *DeletedClusters) Discard(ctx context.Context, record *state.Snapshot) error {
	return d.discard(ctx, record, (*state.Snapshot).IsDeletedCluster)
}

// updateObject serves a request to undelete, and makes the object say what the record does.
func (d *DeletedClusters) updateObject(ctx context.Context, workspace *kcpwatch.Workspace, object *v1alpha1.DeletedCluster, record *state.Snapshot) error {
	next := object.DeepCopy()
	next.Status = statusOf(record)
	next.Status.UndeleteError = object.Status.UndeleteError
	if !slices.Contains(next.Finalizers, v1alpha1.DeletedClusterFinalizer) {
		next.Finalizers = append(next.Finalizers, v1alpha1.DeletedClusterFinalizer)
	}
	if name, asked := object.Annotations[v1alpha1.UndeleteAsAnnotation]; asked {
		next.Status.UndeleteError = ""
		err := d.undelete(ctx, workspace, record, cmp.Or(name, record.ClusterName))
		if refusal, refused := errors.AsType[undeleteRefusal](err); refused {
			next.Status.UndeleteError = bounds.Truncate(refusal.Error(), maxUndeleteError)
		} else if err != nil {
			return err
		}
		delete(next.Annotations, v1alpha1.UndeleteAsAnnotation)
	}
	if equality.Semantic.DeepEqual(next, object) {
		return nil
	}
	_, err := kube.DeletedClusters.On(workspace.Client).Update(ctx, next)
	return err
}
