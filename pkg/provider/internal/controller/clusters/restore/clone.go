package restore

import (
	"context"
	"crypto/rand"
	"log/slog"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/spares"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/store"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/addresses"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/desired"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/rollout"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// PlanClone returns the record of the clone that a Cluster asks for, without an id, and the snapshot to load into it.
// Until it can, its error has a reason.
func (r *Restorer) PlanClone(ctx context.Context, s *scope.Scope) (*state.Cluster, *state.Snapshot, error) {
	source, err := r.cloneSource(ctx, s)
	var release state.Release
	if err == nil {
		release, err = rollout.ForSnapshot(s, source.Contents.Version, state.Release{})
	}
	if err == nil && source.IsImported() {
		err = rollout.CheckImported(s, release)
	}
	if err != nil {
		r.Cancel(s.Key)
		return nil, nil, err
	}
	inherited := r.snapshots.Sources.AccessOf(source)
	// A developer may have lost the right to write to the Vault since. To keep it, they ask for it in the spec.
	if inherited != nil && s.Cluster.Annotations[v1alpha1.SameOwnerAnnotation] == "true" {
		inherited = inherited.DeepCopy()
		inherited.Secrets.Access = ""
	}
	record := desired.NewRecord(s, state.Cluster{Inherited: inherited}, release)
	record.Restore = state.Restore{Restore: s.Cluster.Spec.Restore, Generation: s.Cluster.Generation, Done: true}
	return record, source, nil
}

// Clone creates the cluster that PlanClone has returned, with a new identity, and sets s.Record. Until it can, its
// error has a reason.
func (r *Restorer) Clone(ctx context.Context, s *scope.Scope, record *state.Cluster, source *state.Snapshot) error {
	verified, err := r.poll(s, source, "")
	if err != nil {
		return err
	}
	record.ID = state.NewID()
	return r.finish(s.Key, verified, createFromSnapshot(ctx, s, verified, record, nil))
}

// ForSpares returns the means to prepare spares from the snapshot that PlanClone has returned.
func (r *Restorer) ForSpares(s *scope.Scope, source *state.Snapshot) *spares.Snapshot {
	host, owner := s.Host, source.Owner
	return &spares.Snapshot{
		ID: source.ID,
		Exists: func() bool {
			object := host.KCP.Cache.Snapshot(logicalcluster.Name(owner.LogicalCluster), owner.Name)
			return snapshotRef{uid: types.UID(owner.UID)}.matches(object, time.Now())
		},
		Clone: func(ctx context.Context, record *state.Cluster) error {
			verified, err := r.snapshots.Data.Fetch(ctx, source)
			if err != nil {
				return err
			}
			defer verified.Close()
			return loadNewCluster(ctx, host.Store, verified, record, nil)
		},
	}
}

func (r *Restorer) cloneSource(ctx context.Context, s *scope.Scope) (source *state.Snapshot, err error) {
	ref := snapshotRef{name: SourceName(s), deadline: s.Cluster.CreationTimestamp.Add(snapshotGracePeriod)}
	object, err := findSnapshot(ctx, s, ref)
	if err == nil {
		source, err = r.usableRecord(s, object)
	}
	if reconcile.StateOf(err).Reason == v1alpha1.ReasonRestoreFailed {
		return nil, reconcile.Stalled(v1alpha1.ReasonRestoreFailed, "%v; delete this Cluster, and create another", err)
	}
	return source, err
}

// createFromSnapshot creates a cluster whose datastore holds a snapshot's data. With nil keys, it gets new ones.
func createFromSnapshot(
	ctx context.Context, s *scope.Scope, verified *snapshotdata.Verified, record *state.Cluster, keys *state.Keys,
) (err error) {
	if record.ServerNames, err = addresses.ServerNames(ctx, s, record.ID); err != nil {
		return err
	}
	if err := loadNewCluster(ctx, s.Host.Store, verified, record, keys); err != nil {
		return err
	}
	slog.Info("created", record.LogAttr(), "from", verified.Cluster)
	s.Record = record
	return nil
}

func loadNewCluster(
	ctx context.Context, into *store.Store, verified *snapshotdata.Verified, record *state.Cluster, keys *state.Keys,
) error {
	if err := verified.CheckSpace(string(into.Dir)); err != nil {
		return err
	}
	return into.Create(ctx, record, keys, func(dir state.ClusterDir) error {
		// Mark it as having served, so that its API opens before its controllers run: its tenant may have to remove a
		// webhook that has no pod.
		if err := dir.SaveServed(state.Served{Version: verified.Version}); err != nil {
			return err
		}
		target := snapshot.Target{Dir: dir, ID: record.ID, Mark: rand.Text()}
		return snapshot.Load(context.WithoutCancel(ctx), verified.Reader(), verified.Key, target)
	})
}
