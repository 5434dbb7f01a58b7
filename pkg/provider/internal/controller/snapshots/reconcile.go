package snapshots

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// pass is one reconciliation of the snapshots under one Cluster's name.
type pass struct {
	*Controller
	key       kcpwatch.Key
	workspace *kcpwatch.Workspace
	snapshots []*v1alpha1.Snapshot
	// cluster is nil if there is none. source is nil too, unless the host has that one, and it has served.
	cluster *v1alpha1.Cluster
	source  *state.Cluster
	// storeErr spares the rest of the pass a store that has just failed.
	storeErr error
}

func (c *Controller) reconcile(ctx context.Context, key kcpwatch.Key) (err error) {
	p := &pass{Controller: c, key: key}
	if !c.config.Hosts.OwnsCluster(key) {
		c.schedules.Delete(key)
		return p.deliverOwn(ctx)
	}
	p.snapshots, p.cluster, p.workspace = c.config.KCP.Cache.Snapshots(key)
	if p.cluster != nil && (len(p.snapshots) > 0 || p.cluster.Spec.Snapshots.Schedule != "") {
		p.source = c.sourceOf(p.cluster)
	}
	// All are taken before any waits for the store.
	err = p.forEachSnapshot(ctx, p.take)
	storing, done := c.Barriers.interruptible(ctx, key)
	defer done()
	err = errors.Join(err, p.forEachSnapshot(storing, p.settle))
	for _, record := range c.ledger.under(key) {
		err = errors.Join(err, p.tend(storing, record))
	}
	if storing.Err() != nil {
		return errWaiting
	}
	return errors.Join(err, p.keepSchedule(ctx))
}

func (p *pass) forEachSnapshot(ctx context.Context, step func(context.Context, *one) error) (err error) {
	for i, object := range p.snapshots {
		o := &one{Snapshot: object, record: p.ledger.of(object)}
		err = errors.Join(err, step(ctx, o))
		p.snapshots[i] = o.Snapshot
	}
	return err
}

// deliverOwn stores what this host has taken while it tended the name.
func (p *pass) deliverOwn(ctx context.Context) (err error) {
	for _, record := range p.ledger.under(p.key) {
		if record.Host == p.config.Hosts.Name() && !record.MarkedForDeletion && p.config.Hosts.LeaseValid() {
			_, failure := p.deliver(ctx, record)
			err = errors.Join(err, failure)
		}
	}
	return err
}

// sourceOf returns the record of a cluster that has data to copy, or nil. The Cluster's own conditions say why there is
// none.
func (c *Controller) sourceOf(cluster *v1alpha1.Cluster) *state.Cluster {
	id, err := c.config.Dir.Names().Resolve(state.ObjectName(logicalcluster.From(cluster).String(), cluster.Name))
	if err != nil {
		return nil
	}
	record, err := c.config.Dir.Cluster(id).Load()
	if served, _ := c.config.Dir.Cluster(id).Served(); err != nil || record.Owner.UID != string(cluster.UID) || served.Version == "" {
		return nil
	}
	if record.Lifecycle == state.Deleting {
		return nil
	}
	record.Access = cluster.Spec.EffectiveAccess(record.Inherited) // the record may not have the latest spec yet
	return record
}

// one is a Snapshot, which each write replaces, and its record, if it has been taken.
type one struct {
	*v1alpha1.Snapshot
	record *state.Snapshot
}

func wasTaken(object *v1alpha1.Snapshot) bool {
	return object.Annotations[v1alpha1.ProvisionedAnnotation] == string(object.UID)
}

func (p *pass) client() kube.Client[v1alpha1.Snapshot] { return kube.Snapshots.On(p.workspace.Client) }

func (p *pass) ownerOf(o *one) state.Owner {
	return state.Owner{LogicalCluster: p.key.LogicalCluster.String(), UID: string(o.UID), Name: o.Name, Workspace: p.workspace.Path, Endpoint: p.workspace.Endpoint}
}

func (p *pass) patch(ctx context.Context, o *one, patch objects.Metadata) (err error) {
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	o.Snapshot, err = objects.Patch(ctx, p.client(), o.Snapshot, patch)
	return err
}

// rediscover looks in the store for a snapshot whose record the host has lost, as with an older backup.
// It is never taken anew: that would be another moment under the same name.
func (p *pass) rediscover(ctx context.Context, o *one, record *state.Snapshot) error {
	found, err := p.check(ctx, record.ID, p.config.Settings.Store, "")
	if errors.Is(err, filestore.ErrNotFound) {
		return errors.Join(errWaiting, p.report(ctx, o, verdict(v1alpha1.ReasonDataMissing, "the host has no data for this Snapshot: ask the operator to put it back, or delete this")))
	} else if err != nil {
		return errors.Join(fmt.Errorf("look for %s: %w", o.Name, err), p.report(ctx, o, Explain(err)))
	}
	defer found.Close()
	record.Contents, record.Size, record.SHA256 = found.Contents, found.size, found.sha256
	if found.file.Name() != p.localPath(record.ID) {
		record.Store, record.Stored = p.config.Settings.Store, true
	}
	return p.ledger.add(record)
}

// settle stores a Snapshot's data, or gives it up.
func (p *pass) settle(ctx context.Context, o *one) (err error) {
	if o.DeletionTimestamp != nil {
		return p.finalize(ctx, o)
	} else if o.record == nil {
		return nil
	}
	if o.record, err = p.ledger.change(o.record, func(r *state.Snapshot) {
		r.Owner, r.Orphaned, r.Expires, r.Spec, r.Last = p.ownerOf(o), false, time.Time{}, nil, state.LastState{}
	}); err != nil {
		return errors.Join(err, p.report(ctx, o, Explain(err)))
	}
	if expired, err := p.expire(ctx, o); expired || err != nil {
		return err
	}
	if !wasTaken(o.Snapshot) {
		if err := p.patch(ctx, o, objects.Metadata{Annotations: map[string]string{v1alpha1.ProvisionedAnnotation: string(o.UID)}}); err != nil {
			return err
		}
	}
	v := verdict(v1alpha1.ReasonStored, "the snapshot is in the store")
	if o.record, err = p.deliver(ctx, o.record); err != nil {
		v = Explain(err)
		v.Message += "; the copy has been taken, and waits on the host"
	} else if o.record.Damaged {
		v = verdict(v1alpha1.ReasonSnapshotDamaged, "when it was last read, the snapshot was missing from the store, cut short or damaged: ask the operator to put a good copy back")
	}
	return errors.Join(err, p.report(ctx, o, v))
}

func (p *pass) deliver(ctx context.Context, record *state.Snapshot) (_ *state.Snapshot, err error) {
	if !record.Stored && p.storeErr != nil {
		return record, p.storeErr
	}
	if record, err = p.Controller.deliver(ctx, record); errors.Is(err, filestore.ErrUnavailable) {
		p.storeErr = err
	}
	return record, err
}

// finalize lets a deleted Snapshot go without waiting for the store: its record remembers what is still to be removed there.
func (p *pass) finalize(ctx context.Context, o *one) error {
	if !slices.Contains(o.Finalizers, v1alpha1.SnapshotFinalizer) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	leaving, err := p.config.KCP.Cache.IsUnbinding(ctx, p.key.LogicalCluster)
	switch {
	case err != nil:
	case o.record == nil || o.record.MarkedForDeletion || !o.record.Expires.IsZero():
	case p.config.Retention > 0 && leaving:
		_, err = p.ledger.change(o.record, func(r *state.Snapshot) { r.Orphaned, r.Expires = true, time.Now().Add(p.config.Retention).UTC() })
	default:
		err = p.discard(ctx, o.record, always)
	}
	if err != nil {
		return err
	}
	return objects.RemoveFinalizer(ctx, p.client(), o.Snapshot, v1alpha1.SnapshotFinalizer)
}

func (p *pass) report(ctx context.Context, o *one, v conditions.State) error {
	next := o.DeepCopy()
	if r := o.record; r != nil {
		next.Status = v1alpha1.SnapshotStatus{
			TakenAt: new(metav1.NewTime(r.Contents.Taken.Truncate(time.Second))), ClusterID: string(r.Contents.Cluster), Version: r.Contents.Version,
			Networking: v1alpha1.SnapshotNetworking(r.Contents.Networking()), SizeBytes: r.Size, SHA256: r.SHA256, Conditions: next.Status.Conditions,
		}
		next.Status.ExpiresAt = optionalTime(r.DeleteObjectAt)
	}
	conditions.Set(&next.Status.Conditions, next, v1alpha1.ConditionReady, v, v1alpha1.ReasonStored)
	if equality.Semantic.DeepEqual(next.Status, o.Status) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	written, err := p.client().Update(ctx, next, "status")
	if err != nil {
		return err
	}
	objects.RecordConditionEvents(ctx, p.workspace, objects.ControllerRef(kube.Snapshots.Name, written), o.Status.Conditions, next.Status.Conditions)
	o.Snapshot = written
	return nil
}

// tend expires, destroys or delivers a record that no Snapshot in the cache stands for. Only kcp itself can say that its
// object has gone.
func (p *pass) tend(ctx context.Context, record *state.Snapshot) (err error) {
	hasExpired := func(r *state.Snapshot) bool { return !r.Expires.IsZero() && !time.Now().Before(r.Expires) }
	switch {
	case record.MarkedForDeletion || record.Expires.IsZero():
	case p.isBeingUndeleted(record):
		p.queue.AddAfter(p.key, max(time.Until(record.Expires), time.Minute))
	case hasExpired(record):
		return p.discard(ctx, record, hasExpired)
	default:
		p.queue.AddAfter(p.key, time.Until(record.Expires))
	}
	if record.MarkedForDeletion {
		return p.destroy(ctx, record)
	} else if slices.ContainsFunc(p.snapshots, func(s *v1alpha1.Snapshot) bool { return string(s.UID) == record.Owner.UID }) {
		return nil
	}
	if err := p.ensureUndoObject(ctx, record); err != nil {
		return err
	}
	if record, err = p.deliver(ctx, record); err != nil || record.Owner.UID == "" || record.Orphaned || !p.config.KCP.Cache.HasSynced(record.Owner.Endpoint) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	exists, err := p.config.KCP.Exists(ctx, record.Owner.Endpoint, kube.Snapshots.Resource, kcpwatch.Key{LogicalCluster: p.key.LogicalCluster, Name: record.Owner.Name}, types.UID(record.Owner.UID))
	if err != nil {
		return fmt.Errorf("ask kcp whether the Snapshot %s exists: %w", record.Owner.Name, err)
	} else if exists {
		return errWaiting
	}
	slog.Warn("a Snapshot went without being finalized: keeping its data", record.LogAttr(), "snapshot", record.Owner.Name, "id", record.ID)
	_, err = p.ledger.change(record, func(r *state.Snapshot) { r.Orphaned = true })
	return err
}

// isBeingUndeleted reports whether a Cluster waits for a record's data, which then does not expire.
func (p *pass) isBeingUndeleted(record *state.Snapshot) bool {
	if record.Undelete.Name == "" {
		return false
	}
	cluster, _, _ := p.config.KCP.Cache.Cluster(kcpwatch.Key{LogicalCluster: p.key.LogicalCluster, Name: record.Undelete.Name})
	return isUndeletedFrom(cluster, record)
}

// optionalTime returns a time as a status has it, or nil for the zero time.
func optionalTime(t time.Time) *metav1.Time {
	if t.IsZero() {
		return nil
	}
	return new(metav1.NewTime(t.Truncate(time.Second)))
}
