package clusters

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/addresses"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/desired"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/placement"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/restore"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/rollout"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/spares"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/templates"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// wakeGracePeriod is how long a Policy's reservation for a wake lasts. By then, the keeper has to report that it is
// awake.
const wakeGracePeriod = 10 * time.Second

// reconcileCreate creates the cluster if it does not exist yet. After it has returned nil, s.Record is set.
func (r *reconciler) reconcileCreate(ctx context.Context, s *scope.Scope) error {
	if s.Record != nil {
		return nil
	}
	if s.Provisioned() || (s.Placement != nil && s.Placement.Spec.ID != "") {
		r.setNoClusterConditions(s)
		_, scanErr := r.Host.Store.Scan() // the operator may have put the folder back
		s.AddError(scanErr)
		return s.NotReady(v1alpha1.ClusterUnavailable, reconcile.Polling(v1alpha1.ReasonDataMissing,
			"the host has no data for this cluster, and it is never started empty: "+
				"ask the operator to put the data back, or delete the Cluster"))
	}

	err := r.create(ctx, s)
	if err == nil {
		return templates.Reconcile(ctx, s) // an undeleted cluster's spec may differ from the template that it had
	}
	if s.Record == nil {
		r.setNoClusterConditions(s)
	}
	if reconcile.StateOf(err).Reason == "" {
		return s.HostError("make the cluster's data", err)
	}
	return setPending(s, err)
}

// create creates the cluster: by an undelete, as a clone, or empty. Its error has a reason if the cluster cannot be
// created yet.
func (r *reconciler) create(ctx context.Context, s *scope.Scope) error {
	if restore.UndeletedFrom(s) != "" { // an undeleted cluster keeps the version that it had
		return r.admit(ctx, s, func() error { return r.createFromSnapshot(ctx, s, r.restorer.Undelete) })
	}
	isClone := restore.SourceName(s) != ""
	if !isClone {
		r.restorer.Cancel(s.Key)
		s.RemoveCondition(v1alpha1.ConditionRestored)
	}
	if err := templates.Prepare(ctx, s); err != nil {
		return err
	}
	if err := rollout.CheckPolicy(s); err != nil {
		return err
	}
	if isClone {
		return r.admit(ctx, s, func() error { return r.createFromSnapshot(ctx, s, r.clone) })
	}
	release, err := rollout.Choose(r.Host.Catalog.Load(), s.Cluster.Spec, state.Release{}, "")
	if err != nil {
		return err
	}
	return r.admit(ctx, s, func() error {
		return r.createEmpty(ctx, s, desired.NewRecord(s, state.Cluster{}, release))
	})
}

// admit calls create if the limits allow another cluster, and this host is the one to take it.
func (r *reconciler) admit(ctx context.Context, s *scope.Scope, create func() error) error {
	if err := checkTTLPolicy(s); err != nil {
		return err
	}
	if s.Placement != nil { // the cluster has been admitted before
		return r.placer.Assign(ctx, s, create)
	}
	const outcome = "the cluster starts when there is room"
	// This saves counting all clusters again for one that has been refused. A new Cluster always gets a fresh count.
	if err := r.Policies.LastRefusal(policies.Clusters, s.Key); err != nil && s.Status.Phase != "" {
		return policies.WithOutcome(err, outcome)
	}
	if err := placement.CheckAvailable(s); err != nil {
		s.RequeueAfter(maxBackoff) // no event says that a single host has room again
		return reconcile.Waiting(v1alpha1.ReasonNoHost, "%v; the cluster starts when one is", err)
	}
	// An undelete replaces data that counts already, and is how a mistake is undone.
	if restore.UndeletedFrom(s) == "" {
		done, err := r.Policies.Reserve(ctx, policies.Disk, s.Key, string(s.Cluster.UID))
		defer done()
		if err != nil {
			return err
		}
	}
	done, err := r.Policies.Reserve(ctx, policies.Clusters, s.Key, string(s.Cluster.UID))
	defer done()
	if err != nil {
		return policies.WithOutcome(err, outcome)
	}
	return r.placer.Assign(ctx, s, create)
}

func (r *reconciler) createFromSnapshot(ctx context.Context, s *scope.Scope,
	load func(context.Context, *scope.Scope) error,
) error {
	began := time.Now()
	if err := load(ctx, s); err != nil {
		s.SetCondition(v1alpha1.ConditionRestored, reconcile.StateOf(err))
		return err
	}
	r.metrics.creationBegan(s.Key, fromSnapshot, began)
	restore.SetCondition(s)
	return nil
}

// createEmpty claims a spare, or else creates a new cluster.
func (r *reconciler) createEmpty(ctx context.Context, s *scope.Scope, record *state.Cluster) error {
	began, source, request := time.Now(), fromSpare, spares.Request{Record: record}
	claimed, err := r.claimSpare(ctx, s, request)
	if !claimed && err == nil {
		source, record.ID = fromNothing, state.NewID()
		if record.ServerNames, err = addresses.ServerNames(ctx, s, record.ID); err == nil {
			err = r.Host.Store.Create(ctx, record, nil)
		}
		if err == nil {
			slog.Info("created", record.LogAttr(), "spare", false)
			s.Record = record
		}
	}
	if s.Record != nil {
		s.JustCreatedEmpty = true
		r.metrics.creationBegan(s.Key, source, began)
		r.spares.RecordDemand(request)
	}
	return err
}

// clone claims a spare that has been prepared from the Cluster's Snapshot, or else loads the Snapshot.
func (r *reconciler) clone(ctx context.Context, s *scope.Scope) error {
	record, source, err := r.restorer.PlanClone(ctx, s)
	if err != nil {
		return err
	}
	request := spares.Request{Record: record, Snapshot: r.restorer.ForSpares(s, source)}
	claimed, err := r.claimSpare(ctx, s, request)
	if claimed {
		r.restorer.Cancel(s.Key)
	} else if err == nil {
		err = r.restorer.Clone(ctx, s, record, source)
	}
	if s.Record != nil {
		r.spares.RecordDemand(request)
	}
	return err
}

// claimSpare makes a spare the cluster of a request, if one fits, and sets s.Record. It can fail after that.
func (r *reconciler) claimSpare(ctx context.Context, s *scope.Scope, request spares.Request) (claimed bool, err error) {
	spare := r.takeSpare(ctx, request)
	if spare == nil {
		return false, nil
	}

	record := request.Record
	record.ID, record.Helm = spare.ID, spare.Helm
	record.ServerNames, err = addresses.ServerNames(ctx, s, record.ID)
	if err = errors.Join(err, r.Host.Store.Save(record)); err != nil {
		r.spares.Unclaim(s.Key, spare)
		return false, err
	}
	slog.Info("created", record.LogAttr(), "spare", true)
	s.Record = record
	if err := s.SaveAndReplicate(ctx, record); err != nil {
		return true, err
	}
	return true, r.Host.Keepers.Client.Wake(ctx, record.ID)
}

// takeSpare checks the limits on awake clusters, which the keeper of a running spare would not. A prepared spare counts
// toward its workspace's share already.
func (r *reconciler) takeSpare(ctx context.Context, request spares.Request) *spares.Spare {
	record := request.Record
	mayWake := !record.Policy.LimitsAwake || (r.spares.Has(request) && r.reserveWake(record) == nil)
	if !mayWake {
		return nil
	}
	return r.spares.Claim(request, r.spares.Has(request) && !r.makeRoomInAwakeShare(ctx, record))
}

// makeRoomInAwakeShare reports whether a cluster's workspace may hold another of the host's permits. If it has its
// share, one of its frozen clusters gives a permit up.
func (r *reconciler) makeRoomInAwakeShare(ctx context.Context, record *state.Cluster) bool {
	share := record.Policy.AwakeShare
	if !share.IsSet() || share.Max >= int64(record.Capacity.Awake) {
		return true
	}
	held := permits.Awake(r.Host.Store.Dir, record.Capacity).HoldersIn(record.Owner.LogicalCluster)
	return int64(len(held)) < share.Max || (int64(len(held)) == share.Max && r.Host.Keepers.YieldOneFrozen(ctx, held))
}

// reserveWake counts a cluster as awake under its Policies, or returns their refusal.
func (r *reconciler) reserveWake(record *state.Cluster) error {
	ctx, cancel := context.WithTimeout(context.Background(), wakeGracePeriod/2)
	defer cancel()
	done, err := r.Policies.Reserve(ctx, policies.Awake, kcpwatch.KeyOfOwner(record.Owner), record.Owner.UID)
	time.AfterFunc(wakeGracePeriod, done)
	if policies.IsRefusal(err) {
		return err
	}
	return nil
}

// setPending sets the status of a Cluster whose cluster cannot be created yet, and returns err, which says why.
func setPending(s *scope.Scope, err error) error {
	s.Status = v1alpha1.ClusterStatus{ExpiresAt: s.Status.ExpiresAt, Conditions: s.Status.Conditions}
	cause := reconcile.StateOf(err)
	s.SetCondition(v1alpha1.ConditionUpToDate, cause)
	for conditionType, reason := range map[string]string{
		v1alpha1.ConditionPlaced: v1alpha1.ReasonNoHost, v1alpha1.ConditionWithinPolicy: v1alpha1.ReasonPolicyLimit,
	} {
		if cause.Reason == reason {
			s.SetCondition(conditionType, cause)
		} else {
			s.RemoveCondition(conditionType)
		}
	}
	return s.NotReady(v1alpha1.ClusterPending, err)
}

func (r *reconciler) setNoClusterConditions(s *scope.Scope) {
	r.setScheduleCondition(s)
	noCluster := conditions.New(v1alpha1.ReasonWaitingForCluster, "there is no cluster yet: see the Ready condition")
	s.SetCondition(v1alpha1.ConditionKubeconfigReady, noCluster)
	s.SetCondition(v1alpha1.ConditionMounted, noCluster)
	s.SetCondition(v1alpha1.ConditionSecretsReady, noCluster)
}
