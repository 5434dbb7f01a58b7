package snapshots

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/records"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// clusterScope is one reconciliation of the snapshots under one Cluster's key.
type clusterScope struct {
	key   kcpwatch.Key
	front frontinfo.Front
	// requeueAt is the earliest time that has been given to requeueAfter, or zero.
	requeueAt time.Time
	settled   *settledSet
	// workspace is nil if the cache has neither a Cluster nor a Snapshot.
	workspace *kcpwatch.Workspace
	snapshots []*v1alpha1.Snapshot
	// cluster is nil if there is no such Cluster. source is its record, if it is on this host and has data to copy.
	cluster *v1alpha1.Cluster
	source  *state.Cluster
	// storeErr is set once the store has been unavailable, so that the reconciliation waits for it only once.
	storeErr error
	// These are set once a limit has refused a snapshot, so that the usage is not counted again for each.
	refusal, diskRefusal error
}

// requeueAfter requeues the key within delay.
func (s *clusterScope) requeueAfter(delay time.Duration) {
	if at := time.Now().Add(delay); s.requeueAt.IsZero() || at.Before(s.requeueAt) {
		s.requeueAt = at
	}
}

func (s *clusterScope) client() kube.Client[v1alpha1.Snapshot] {
	return kube.Snapshots.On(s.workspace.Client)
}

// snapshotScope is the part of a reconciliation that is about one Snapshot.
type snapshotScope struct {
	*clusterScope
	// object is replaced by each write. It is never changed in place, because it may be the cache's.
	object *v1alpha1.Snapshot
	// record is nil until the snapshot has been taken.
	record *state.Snapshot
	// ready is the Ready condition that is written at the end. While it is zero, the phase's error gives the condition.
	ready conditions.State
	// finished is true if the Snapshot needs nothing more until it or its record changes.
	finished bool
}

func (s *snapshotScope) owner() state.Owner { return recordOwner(s.workspace, s.object) }

func (s *snapshotScope) patchMetadata(ctx context.Context, patch objects.Metadata) (err error) {
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	s.object, err = objects.Patch(ctx, s.client(), s.object, patch)
	return err
}

// annotate sets an annotation to a UID, unless it has that value already.
func (s *snapshotScope) annotate(ctx context.Context, annotation string, uid types.UID) error {
	if s.object.Annotations[annotation] == string(uid) {
		return nil
	}
	return s.patchMetadata(ctx, objects.Metadata{Annotations: map[string]string{annotation: string(uid)}})
}

// updateStatus writes the status if it has changed, with an Event for a new reason. The zero State writes nothing.
func (s *snapshotScope) updateStatus(ctx context.Context, ready conditions.State) (err error) {
	if ready.Reason == "" {
		return nil
	}
	before, next := s.object.Status.Conditions, s.object.DeepCopy()
	if r := s.record; r != nil {
		next.Status = v1alpha1.SnapshotStatus{
			TakenAt:    records.StatusTime(r.Contents.Taken),
			ExpiresAt:  records.StatusTime(r.DeleteObjectAt),
			ClusterID:  string(r.Contents.Cluster),
			Version:    r.Contents.Version,
			Networking: v1alpha1.SnapshotNetworking(r.Contents.Networking()),
			SizeBytes:  r.Size,
			SHA256:     r.SHA256,
			Conditions: next.Status.Conditions,
		}
	}
	next.Status.ObservedGeneration = next.Generation
	conditions.SetReady(&next.Status.Conditions, next, ready, v1alpha1.ReasonStored)
	next.Status.URL, next.Status.URLCertificateAuthority = "", ""
	if hasTickets(next) {
		next.Status.URL = s.front.URL + v1alpha1.SnapshotURLPath(s.key.LogicalCluster.String(), next.Name, next.UID)
		next.Status.URLCertificateAuthority = s.front.Authority
	}

	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	if s.object, err = objects.UpdateStatus(ctx, s.client(), s.object, next); err != nil {
		return err
	}
	about := objects.ControllerRef(kube.Snapshots.Name, s.object)
	objects.RecordConditionEvents(ctx, s.workspace, about, before, next.Status.Conditions)
	return nil
}
