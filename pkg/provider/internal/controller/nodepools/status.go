package nodepools

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// writeClaims makes the NodeClaims show the machines, whatever a tenant has written.
func (r *round) writeClaims(ctx context.Context) (err error) {
	if r.Workspace == nil {
		return nil
	}
	claims := kube.NodeClaims.On(r.Workspace.Client)
	for _, m := range r.machines {
		have := r.Claim(m.Name)
		next := &v1alpha1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: m.Name, Labels: map[string]string{v1alpha1.PoolLabel: m.Pool}, Finalizers: []string{v1alpha1.MachinesFinalizer}}}
		if have != nil {
			next = have.DeepCopy()
		}
		next.Status = v1alpha1.NodeClaimStatus{ClusterName: m.Owner.Name, PoolName: m.Pool, Phase: m.Phase, MachineID: m.ID, Version: m.Version, Conditions: next.Status.Conditions}
		// With no generation: each write of this kind makes a new one.
		verdict := conditions.State{Reason: string(m.Phase), Message: r.claimMessage(m)}
		conditions.Set(&next.Status.Conditions, &metav1.ObjectMeta{}, v1alpha1.ConditionReady, verdict,
			string(v1alpha1.ClaimReady))
		var failure error
		// A machine that waits for its volumes needs a claim for the user to annotate, even if its pool has gone.
		if p := r.poolOf(m); have == nil && ((p != nil && p.DeletionTimestamp == nil) || r.waiting[m.Name]) {
			_, failure = claims.Create(ctx, next)
		} else if have != nil && !equality.Semantic.DeepEqual(have.Status, next.Status) {
			_, failure = claims.Update(ctx, next)
		}
		if !apierrors.IsAlreadyExists(failure) {
			err = errors.Join(err, failure)
		}
	}
	for _, claim := range r.Claims {
		if r.ledger.accountsFor(claim.Name, "") || slices.ContainsFunc(r.machines, func(m *state.Machine) bool { return m.Name == claim.Name }) {
			continue
		}
		failure := objects.RemoveFinalizer(ctx, claims, claim, v1alpha1.MachinesFinalizer)
		if failure == nil && claim.DeletionTimestamp == nil {
			failure = claims.Delete(ctx, claim.Name, claim.UID)
		}
		err = errors.Join(err, failure)
	}
	return err
}

func (r *round) claimMessage(m *state.Machine) string {
	switch {
	case r.waiting[m.Name]:
		return r.waitingMessage("nodeclaim", m.Name, m)
	case r.isOff() && !isLeaving(m):
		return "its Cluster is switched off, and the machine stays, as it " + describeVolumes(m)
	}
	return m.Message
}

func (r *round) writePools(ctx context.Context) (err error) {
	for _, p := range r.pools {
		pools := kube.NodePools.On(r.Workspace.Client)
		if p.DeletionTimestamp != nil && r.count(p, exists) == 0 {
			err = errors.Join(err, objects.RemoveFinalizer(ctx, pools, p.NodePool, v1alpha1.MachinesFinalizer))
			continue
		}
		next := p.DeepCopy()
		next.Status.Machines = int32(r.count(p, exists))                                                                  //nolint:gosec // max bounds it
		next.Status.ReadyNodes = int32(r.count(p, func(m *state.Machine) bool { return m.Phase == v1alpha1.ClaimReady })) //nolint:gosec // likewise
		conditions.Set(&next.Status.Conditions, p, v1alpha1.ConditionReady, r.verdict(p), v1alpha1.ReasonScaled, v1alpha1.ReasonAtMaximum)
		if equality.Semantic.DeepEqual(p.Status, next.Status) {
			continue
		}
		if _, failure := pools.Update(ctx, next, "status"); failure != nil {
			err = errors.Join(err, failure)
		} else {
			objects.RecordConditionEvents(ctx, r.Workspace, objects.ControllerRef(kube.NodePools.Name, p), p.Status.Conditions, next.Status.Conditions)
		}
	}
	return err
}

// verdict returns that of a pool's Ready condition. An empty one leaves the condition as it is.
func (r *round) verdict(p *pool) conditions.State {
	say := func(reason, format string, args ...any) conditions.State {
		return conditions.State{Reason: reason, Message: fmt.Sprintf(format, args...)}
	}
	for _, m := range r.machines {
		c, ours := r.calls[m.Name], m.PoolUID == string(p.UID)
		if ours && m.Phase == v1alpha1.ClaimDeleting && (r.sweepers[m.Class] == nil || (c != nil && c.destroys && (c.failures > 0 || (c.heard && c.err != nil)))) {
			return say(v1alpha1.ReasonMachineFailed, "%s: %s", m.Name, m.Message)
		} else if ours && m.Failure != "" && p.class != nil {
			return say(v1alpha1.ReasonMachineFailed, "%s; the next try is %s after this failure", m.Failure, retryPause(p.failures))
		}
	}
	waiting := slices.DeleteFunc(slices.Clone(r.machines), func(m *state.Machine) bool {
		return m.PoolUID != string(p.UID) || !r.waiting[m.Name]
	})
	if p.DeletionTimestamp != nil && len(waiting) > 0 {
		return say(v1alpha1.ReasonWaitingForVolumes, "%s", r.waitingMessage("nodepool", p.Name, waiting...))
	}
	coming, asleep := r.count(p, isComing), r.Keeper.State == keeperlink.Asleep || r.Keeper.State == keeperlink.Waking
	switch {
	case p.class == nil && r.Record == nil && p.looked() && p.stalled == notYet(p.Spec.ClusterName):
		return conditions.State{} // the provider has just started, and would otherwise wake the cluster to look again
	case p.class == nil:
		return p.stalled
	case r.Record.Power == v1alpha1.PowerOff:
		return say(v1alpha1.ReasonWaitingForCluster, "Cluster %s is switched off", p.Spec.ClusterName)
	case r.blind != nil:
		return say(v1alpha1.ReasonWaitingForCluster, "cannot %v", r.blind)
	case r.seen == nil && p.looked() && r.count(p, exists) == 0 && (asleep || r.Keeper.State == keeperlink.Ready):
		return conditions.State{}
	case r.seen == nil:
		return notYet(p.Spec.ClusterName)
	case p.hostErr != nil:
		return say(v1alpha1.ReasonHostError, "the host could not note a new machine: ask its operator to read the provider's log")
	case p.limit != "":
		return say(v1alpha1.ReasonPolicyLimit, "%s; the pool grows when that allows it", p.limit)
	case coming > 0 && p.failure != "":
		return say(v1alpha1.ReasonMachineFailed, "%s; another machine is being tried", p.failure)
	case coming > 0:
		return say(v1alpha1.ReasonScaling, "%d of its machines are on their way: see kubectl get nodeclaims", coming)
	case p.full && int(p.Spec.Min) > p.class.MaxMachines:
		return say(v1alpha1.ReasonClassFull, "spec.min is above the %d machines that the operator allows the class %s", p.class.MaxMachines, p.class.Name)
	case p.full:
		return say(v1alpha1.ReasonClassFull, "the class %s has all the %d machines that its operator allows; the pool grows when there is room", p.class.Name, p.class.MaxMachines)
	case r.count(p, func(m *state.Machine) bool { return m.Phase == v1alpha1.ClaimNotReady }) > 0:
		return say(v1alpha1.ReasonMachineFailed, "a node is not ready: see kubectl get nodeclaims")
	case p.short:
		return say(v1alpha1.ReasonAtMaximum, "pods wait for more than the %d nodes of spec.max", p.max())
	case r.count(p, isStaying) < int(p.Spec.Min) && p.failure != "":
		return say(v1alpha1.ReasonMachineFailed, "%s; another machine is about to be tried", p.failure)
	case r.count(p, isStaying) < int(p.Spec.Min):
		return say(v1alpha1.ReasonScaling, "waiting for a machine to go before the next comes")
	case r.count(p, func(m *state.Machine) bool { return r.isOutdated(m) && r.pinnedTo(m) != nil }) > 0:
		return say(v1alpha1.ReasonScaled, "the pool has the nodes that its cluster needs, but a pod keeps one out of date: see kubectl get nodeclaims")
	}
	return say(v1alpha1.ReasonScaled, "the pool has the nodes that its cluster needs")
}
