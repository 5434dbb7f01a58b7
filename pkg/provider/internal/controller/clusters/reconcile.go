package clusters

import (
	"context"
	"errors"
	"slices"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/addresses"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/credentials"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/desired"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/placement"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/restore"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/rollout"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/spares"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/store"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/teardown"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/templates"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// reconciler holds what the phases need besides their scope.
type reconciler struct {
	Config

	placer      placement.Placer
	restorer    *restore.Restorer
	rollout     *rollout.Rollout
	spares      *spares.Pool
	teardown    *teardown.Teardown
	interrupter *credentials.Interrupter
	metrics     *metrics
}

func (r *reconciler) newScope(key kcpwatch.Key) *scope.Scope {
	s := &scope.Scope{Host: r.Host, Key: key, RequeueAfter: func(delay time.Duration) { r.Queue.AddAfter(key, delay) }}
	s.Cluster, s.Credentials, s.Workspace = r.Host.KCP.Cache.Cluster(key)
	if s.Cluster != nil {
		s.Status = *s.Cluster.Status.DeepCopy()
	}
	return s
}

// reconcile reconciles a Cluster, and then its Credentials and JoinTokens.
func (r *reconciler) reconcile(ctx context.Context, key kcpwatch.Key) error {
	s := r.newScope(key)
	interruptible, done := r.interrupter.Watch(ctx, s)
	defer done()
	credentialsDue, err := r.reconcileCluster(interruptible, s)
	if deletedDuringCreation(ctx, s) {
		return r.undoCreation(ctx, s)
	}
	if credentialsDue {
		err = errors.Join(err,
			credentials.Reconcile(interruptible, s), credentials.ReconcileJoinTokens(interruptible, s))
	}
	return errors.Join(err, s.Errors())
}

// reconcileCluster runs the phases, and writes the status. credentialsDue tells the caller to reconcile the Credentials
// next. It is false if another host reconciles them, or if deleted ones may still work and so have to keep their
// finalizers.
func (r *reconciler) reconcileCluster(ctx context.Context, s *scope.Scope) (credentialsDue bool, err error) {
	defer func() { err = errors.Join(err, r.updateStatus(ctx, s)) }()

	err = reconcile.RunPhases(ctx, s, r.loadAndRevoke, checkLease, r.reconcileOrphans, r.reconcilePlacement)
	if err != nil {
		return false, err
	}
	switch {
	case s.Cluster == nil:
		return true, nil
	case s.Deleting():
		err := r.reconcileDelete(ctx, s)
		return err == nil, err
	}
	return true, reconcile.RunPhases(ctx, s,
		addFinalizer,
		reconcileTTL,
		templates.Reconcile,
		r.reconcileRestore,
		r.reconcileCreate,
		r.placer.PublishID,
		r.reconcileRecord,
		markProvisioned,
		r.restorer.FinishUndelete,
		r.reconcileStatus,
	)
}

func (r *reconciler) updateStatus(ctx context.Context, s *scope.Scope) error {
	if err := s.UpdateStatus(ctx); err != nil || !s.StatusKnown {
		return err
	}
	r.metrics.observeStatus(s.Key, s.Status)
	return nil
}

// loadAndRevoke reads the records under the key, and revokes what the cluster should no longer accept.
func (r *reconciler) loadAndRevoke(ctx context.Context, s *scope.Scope) error {
	records, err := r.Host.Store.Load(s.Key)
	s.Orphans = records
	if s.Cluster == nil {
		return err
	}
	placed := r.placer.Get(s.Cluster.UID)
	i := slices.IndexFunc(records, func(record *state.Cluster) bool {
		// A host that was lost before it published a new cluster's id still has that cluster's record, although another
		// host has since created a cluster for the same Cluster.
		superseded := placed != nil && record.Lifecycle == state.Orphaned && placed.Spec.ID != string(record.ID)
		return record.Owner.UID == string(s.Cluster.UID) && !superseded
	})
	err = s.HostError("read the cluster's state", err)
	if i >= 0 {
		s.Record = records[i]
		s.Orphans = slices.Delete(records, i, i+1)
		err = s.HostError("revoke a credential", r.revoke(ctx, s))
	}
	if err != nil && !r.Host.Registry.OwnsCluster(s.Key) {
		s.StatusKnown = false // this host's failure says nothing about the cluster
	}
	return err
}

// revoke sets s.Limits from the Policies that cover the Cluster, and then revokes the certificates that are no longer
// valid.
func (r *reconciler) revoke(ctx context.Context, s *scope.Scope) error {
	s.Limits = r.Policies.Limits(s.Key.LogicalCluster)
	// A cluster that is about to stop needs no revocation, and its deletion has to work on a full disk.
	aboutToStop := s.Deleting() && !r.Snapshots.Barriers.IsWaiting(s.Key)
	if s.Record == nil || s.Record.Lifecycle == state.Moving || aboutToStop {
		return nil
	}
	return credentials.Revoke(ctx, s)
}

// checkLease ends the reconcile while this host's Lease is not valid. Another host may have taken the cluster over, and
// the cache may not show that yet.
func checkLease(_ context.Context, s *scope.Scope) error {
	if !s.Host.Registry.LeaseValid() {
		return reconcile.Waiting("", "the host's Lease is not valid")
	}
	return nil
}

// reconcilePlacement brings the cluster to the right host. Its error is placement.ErrNotOwned if that is another one.
func (r *reconciler) reconcilePlacement(ctx context.Context, s *scope.Scope) (err error) {
	before := s.Record
	switch {
	case s.Cluster != nil:
		err = r.placer.Reconcile(ctx, s)
	case !r.Host.Registry.OwnsCluster(s.Key):
		err = placement.ErrNotOwned
	}
	if err != nil && !errors.Is(err, placement.ErrNotOwned) {
		return err
	}
	runsHere := err == nil && s.Cluster != nil
	if !runsHere || s.Deleting() {
		r.rollout.Forget(s.Key)
		r.restorer.Cancel(s.Key)
		r.metrics.forget(s.Key)
		r.NodePools.Observe(s.Key, nodepools.View{})
	}
	if !runsHere {
		r.Snapshots.Barriers.Remove(s.Key)
		return err
	}
	if s.Record == nil || s.Record != before { // the record may have come from another host
		return r.revoke(ctx, s)
	}
	return nil
}

func addFinalizer(ctx context.Context, s *scope.Scope) error {
	if slices.Contains(s.Cluster.Finalizers, v1alpha1.ClusterFinalizer) {
		return nil
	}
	finalizers := objects.WithFinalizer(s.Cluster, v1alpha1.ClusterFinalizer)
	return s.PatchMetadata(ctx, objects.Metadata{Finalizers: finalizers})
}

// reconcileRestore acts on spec.restore. It stops the later phases if the cluster's database is still missing after
// that: a restore is how a tenant recovers from such a loss.
func (r *reconciler) reconcileRestore(ctx context.Context, s *scope.Scope) error {
	if s.Record != nil {
		if err := r.restorer.Reconcile(ctx, s); err != nil {
			return s.HostError("save the cluster's state", err)
		}
	}
	if s.DatabaseMissing {
		return s.NotReady(v1alpha1.ClusterUnavailable, reconcile.Polling(v1alpha1.ReasonDataMissing,
			"the PostgreSQL server has no database for this cluster, and it is never started empty: "+
				"restore a Snapshot, ask the operator to put the data back, or delete the Cluster"))
	}
	return nil
}

// reconcileRecord saves the record that the spec asks for. The cluster's keeper applies it, and rolls if it has to.
func (r *reconciler) reconcileRecord(ctx context.Context, s *scope.Scope) (err error) {
	var release state.Release
	release, s.ReleaseErr = r.rollout.Reconcile(ctx, s)
	next := desired.Record(s, *s.Record, release)
	if keeper := r.Host.Keepers.Status(next.ID); keeper != nil && keeper.ServesEndpointPath {
		next.ServesEndpointPath = true
	}
	if at, ok := desired.PowerOffTime(s, next); ok && time.Now().Before(at) {
		s.RequeueAfter(time.Until(at))
	}
	next.Helm = templates.HelmFor(s, next.Template)
	if next.Secrets.Enabled {
		next.Secrets.Grant, _ = r.Vaults.Grant(next)
	}
	if next.ServerNames, err = addresses.ServerNames(ctx, s, next.ID); err != nil {
		return s.HostError("save the cluster's names", err)
	}
	tokens, done := credentials.AdmitJoinTokens(ctx, s)
	defer done()
	if err := addresses.ApplyNodeRoute(ctx, s, next, tokens); err != nil {
		return s.HostError("lease a node port", err)
	}
	if err := s.SaveAndReplicate(ctx, next); err != nil {
		return s.HostError("save the cluster's state", err)
	}
	return s.HostError("save the cluster's names", r.Host.Store.Dir.Names().Bind(store.ObjectName(s.Key), next.ID))
}

// markProvisioned notes on the Cluster that it has data, so that no host ever creates an empty cluster for it again.
func markProvisioned(ctx context.Context, s *scope.Scope) error {
	if s.Provisioned() {
		return nil
	}
	annotations := map[string]string{v1alpha1.ProvisionedAnnotation: string(s.Cluster.UID)}
	return s.PatchMetadata(ctx, objects.Metadata{Annotations: annotations})
}
