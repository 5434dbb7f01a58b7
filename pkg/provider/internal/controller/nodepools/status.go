package nodepools

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// updateNodeClaims makes the NodeClaims show the machines, whatever a tenant has written.
func updateNodeClaims(ctx context.Context, s *scope) (err error) {
	if s.Workspace == nil {
		return nil
	}
	client := kube.NodeClaims.On(s.Workspace.Client)
	for _, m := range s.machines {
		err = errors.Join(err, updateNodeClaim(ctx, s, client, m))
	}
	for _, claim := range s.Claims {
		if s.machine(claim.Name) != nil || s.store.Tracks(claim.Name, "") {
			continue
		}
		deleteErr := objects.RemoveFinalizer(ctx, client, claim, v1alpha1.MachinesFinalizer)
		if deleteErr == nil && claim.DeletionTimestamp == nil {
			deleteErr = client.Delete(ctx, claim.Name, claim.UID)
		}
		err = errors.Join(err, deleteErr)
	}
	return err
}

func updateNodeClaim(ctx context.Context, s *scope, client kube.Client[v1alpha1.NodeClaim], m *machine) (err error) {
	cached := s.Claim(m.Name)
	next := cmp.Or(cached.DeepCopy(), &v1alpha1.NodeClaim{ObjectMeta: metav1.ObjectMeta{
		Name: m.Name, Labels: map[string]string{v1alpha1.PoolLabel: m.Pool},
		Finalizers: []string{v1alpha1.MachinesFinalizer},
	}})
	if cached == nil && m.pool != nil {
		next.Annotations = objects.OwnerAnnotations(v1alpha1.OwnerOf(m.pool))
	}
	next.Status = v1alpha1.NodeClaimStatus{
		ClusterName: m.Owner.Name, PoolName: m.Pool, Phase: m.Phase, MachineID: m.ID, Version: m.Version,
		Conditions: next.Status.Conditions,
	}
	ready := conditions.State{Reason: string(m.Phase), Message: m.Message}
	switch {
	case m.waitsForVolumes:
		ready.Message = waitingForVolumesMessage(s, "nodeclaim", m.Name, m)
	case s.isPoweredOff() && !isTerminating(m):
		ready.Message = "its Cluster is switched off, and the machine stays, as it " + describeVolumes(m)
	}
	// The condition has no observedGeneration. A NodeClaim has no status subresource, so each write raises its
	// generation.
	conditions.SetReady(&next.Status.Conditions, &metav1.ObjectMeta{}, ready, string(v1alpha1.ClaimReady))

	// A machine that waits for its volumes needs a claim for the user to annotate, even if its pool has gone.
	needsClaim := m.waitsForVolumes || (m.pool != nil && !m.pool.isDeleting())
	switch {
	case cached == nil && needsClaim:
		_, err = client.Create(ctx, next)
	case cached != nil && !equality.Semantic.DeepEqual(cached.Status, next.Status):
		_, err = client.Update(ctx, next)
	}
	return utilerrors.FilterOut(err, apierrors.IsAlreadyExists)
}

// updateNodePools writes each pool's status, or removes its finalizer if it has been deleted and has no machine.
func updateNodePools(ctx context.Context, s *scope) (err error) {
	for _, p := range s.pools {
		client := kube.NodePools.On(s.Workspace.Client)
		if p.isDeleting() && !p.has(exists) {
			err = errors.Join(err, objects.RemoveFinalizer(ctx, client, p.NodePool, v1alpha1.MachinesFinalizer))
			continue
		}
		next := p.DeepCopy()
		next.Status.Machines = int32(p.count(exists))    //nolint:gosec // spec.max bounds it
		next.Status.ReadyNodes = int32(p.count(isReady)) //nolint:gosec // spec.max bounds it
		if ready := readyCondition(s, p); ready.Reason != "" {
			next.Status.ObservedGeneration = p.Generation
			conditions.SetReady(&next.Status.Conditions, p, ready, v1alpha1.ReasonScaled, v1alpha1.ReasonAtMaximum)
		}
		written, updateErr := objects.UpdateStatus(ctx, client, p.NodePool, next)
		ref := objects.ControllerRef(kube.NodePools.Name, p)
		objects.RecordConditionEvents(ctx, s.Workspace, ref, p.Status.Conditions, written.Status.Conditions)
		err = errors.Join(err, updateErr)
	}
	return err
}

// readyCondition returns the state of a pool's Ready condition. The zero State leaves the condition as it is.
func readyCondition(s *scope, p *pool) conditions.State {
	for _, m := range p.machines {
		if m.Phase == v1alpha1.ClaimDeleting && (m.class == nil || m.destroyFailures > 0) {
			return machineFailed("%s: %s", m.Name, m.Message)
		}
		if hasFailed(m) && p.class != nil {
			return machineFailed("%s; the next try is %s after this failure", m.Failure, retryDelay(p.failures))
		}
	}
	waiting := filter(p.machines, func(m *machine) bool { return m.waitsForVolumes })
	notAdmitted := reconcile.StateOf(p.admitErr)
	// A pool that is not Ready has its cluster woken. So a pool stays Ready while its cluster sleeps, and while a
	// provider that has just started has no View yet.
	keeper := s.Keeper.State
	maySleep := keeper == keeperlink.Asleep || keeper == keeperlink.Waking || keeper == keeperlink.Ready
	switch {
	case p.isDeleting() && len(waiting) > 0:
		return conditions.New(v1alpha1.ReasonWaitingForVolumes,
			"%s", waitingForVolumesMessage(s, "nodepool", p.Name, waiting...))
	case s.Record == nil && p.wasReady() && notAdmitted == waitingForCluster(p):
		return conditions.State{}
	case p.admitErr != nil:
		return notAdmitted
	case s.isPoweredOff():
		return conditions.New(v1alpha1.ReasonWaitingForCluster, "Cluster %s is switched off", p.Spec.ClusterName)
	case s.listErr != nil:
		return conditions.New(v1alpha1.ReasonWaitingForCluster, "cannot %v", s.listErr)
	case s.observed != nil:
		return scalingCondition(s, p)
	case maySleep && p.wasReady() && !p.has(exists):
		return conditions.State{}
	}
	return waitingForCluster(p)
}

// scalingCondition is readyCondition for a pool that the scaler has run for.
func scalingCondition(s *scope, p *pool) conditions.State {
	const scaled = "the pool has the nodes that its cluster needs"
	provisioning, belowMin := p.count(isProvisioning), p.count(isActive) < p.min()
	switch {
	case policies.IsRefusal(p.createErr):
		return conditions.New(v1alpha1.ReasonPolicyLimit, "%v; the pool grows when that allows it", p.createErr)
	case p.createErr != nil && !p.isClassFull():
		return conditions.New(v1alpha1.ReasonHostError,
			"the host could not record a new machine: ask its operator to read the provider's log")
	case provisioning > 0 && p.failure != "":
		return machineFailed("%s; another machine is being tried", p.failure)
	case provisioning > 0:
		return conditions.New(v1alpha1.ReasonScaling,
			"%d of its machines are being provisioned: see kubectl get nodeclaims", provisioning)
	case p.isClassFull() && p.min() > p.class.MaxMachines:
		return conditions.New(v1alpha1.ReasonClassFull,
			"spec.min is above the %d machines that the operator allows the class %s",
			p.class.MaxMachines, p.class.Name)
	case p.isClassFull():
		return conditions.New(v1alpha1.ReasonClassFull,
			"the class %s has all the %d machines that its operator allows; the pool grows when there is room",
			p.class.Name, p.class.MaxMachines)
	case p.has(isNotReady):
		return machineFailed("a node is not ready: see kubectl get nodeclaims")
	case p.atMaximum:
		return conditions.New(v1alpha1.ReasonAtMaximum, "pods wait for more than the %d nodes of spec.max", p.max())
	case belowMin && p.failure != "":
		return machineFailed("%s; another machine is about to be tried", p.failure)
	case belowMin:
		return conditions.New(v1alpha1.ReasonScaling, "waiting for a machine to be destroyed before another is created")
	case p.has(func(m *machine) bool { return isOutdated(m) && slices.ContainsFunc(m.pods, s.observed.IsPinned) }):
		return conditions.New(v1alpha1.ReasonScaled,
			scaled+", but a pod keeps one out of date: see kubectl get nodeclaims")
	}
	return conditions.New(v1alpha1.ReasonScaled, scaled)
}

func machineFailed(format string, args ...any) conditions.State {
	return conditions.New(v1alpha1.ReasonMachineFailed, format, args...)
}

func waitingForCluster(p *pool) conditions.State {
	return conditions.New(v1alpha1.ReasonWaitingForCluster,
		"waiting for Cluster %s to take nodes: if that lasts, see its conditions", p.Spec.ClusterName)
}
