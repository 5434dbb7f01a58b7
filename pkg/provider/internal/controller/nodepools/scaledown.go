package nodepools

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/fit"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/workload"
)

const outdatedMessage = "it no longer matches its NodePool or its Cluster"

// remove marks a machine for deletion, and takes its node out of the simulation.
func (sc *scaler) remove(m *machine, why string) {
	sc.scope.markForDeletion(m, why)
	sc.simulator.Remove(m.Name)
}

// scaleDownToMax removes the newest machines of each pool whose max has been lowered.
func (sc *scaler) scaleDownToMax() {
	for _, m := range slices.Backward(sc.scope.machines) {
		p := m.pool
		if p == nil || !isActive(m) || m.HoldsVolume {
			continue
		}
		active, allowed := filter(p.machines, isActive), p.max()
		if allowed > 0 && slices.ContainsFunc(active, isOutdated) {
			allowed++ // for a replacement
		}
		if len(active) > allowed {
			sc.remove(m, "its NodePool has more than spec.max")
		}
	}
}

// replaceOutdated removes one outdated machine at a time. If its pods or its pool's min need the capacity, a
// replacement has to be Ready first, unless the class or the pool has no room for one.
func (sc *scaler) replaceOutdated() {
	s := sc.scope
	old := find(s.machines, func(m *machine) bool {
		return isReady(m) && isOutdated(m) && !m.podsUnknown && !slices.ContainsFunc(m.pods, sc.cluster.IsPinned)
	})
	inTransit := func(m *machine) bool {
		return s.isOfThisCluster(m) && (isProvisioning(m) || (m.MarkedForDeletion && exists(m)))
	}
	if old == nil || sc.timedOut() || slices.ContainsFunc(s.machines, inTransit) {
		return
	}

	p := old.pool
	after, _ := sc.simulateRemoval(old)
	needsReplacement := after == nil || p.count(isActive) <= p.min()
	if needsReplacement && !isReady(s.machine(old.replacement)) {
		if replacement := sc.addMachine(p, p.max()+1); replacement != nil {
			old.replacement = replacement.Name
			return
		}
		if !p.isClassFull() && p.count(exists) <= p.max() {
			return // the pool is backing off, or waits for a Policy
		}
	}
	sc.remove(old, outdatedMessage)
}

// simulateRemoval returns a copy of the simulator in which a machine's pods run elsewhere, and the names of the nodes
// that take them. It returns nil if the pods do not fit. Add-ons need a node only while the tenant has pods.
func (sc *scaler) simulateRemoval(m *machine) (after *fit.Simulator, destinations map[string]bool) {
	// The DaemonSet pods of an upcoming node have no owner, and no UID either.
	isRealTenantPod := func(pod *corev1.Pod) bool { return pod.UID != "" && sc.cluster.IsTenantPod(pod) }
	hasTenantPods := func(info *fit.NodeInfo) bool { return slices.ContainsFunc(info.Pods, isRealTenantPod) }
	addonsNeeded := sc.cluster.AnyPodsUnknown() || slices.ContainsFunc(sc.simulator.Nodes, hasTenantPods)

	after, destinations = sc.simulator.Clone(), map[string]bool{}
	after.Remove(m.Name)
	for _, pod := range m.pods {
		if pod.DeletionTimestamp != nil || workload.IsDaemon(pod) || (sc.cluster.IsAddon(pod) && !addonsNeeded) {
			continue
		}
		node := after.Place(pod)
		if node == nil || sc.timedOut() {
			return nil, nil
		}
		destinations[node.Name] = true
	}
	return after, destinations
}

// scaleDownUnneeded starts the drain of each machine that has been unneeded for its pool's scaleDownAfter, and cancels
// the drain of each that is needed again.
func (sc *scaler) scaleDownUnneeded() {
	s := sc.scope
	for _, m := range filter(s.machines, isDrainingForDeletion) { // their pods will need room
		for _, pod := range m.pods {
			if sc.cluster.IsTenantPod(pod) && !sc.timedOut() {
				sc.nominate(pod)
			}
		}
	}

	candidates := sc.scaleDownCandidates()
	remaining := map[*pool]int{}
	for _, m := range candidates {
		remaining[m.pool]++
	}
	for _, m := range candidates {
		drainTimedOut := isDraining(m) && s.elapsedOrRequeue(m.Since, drainTimeout)
		if drainTimedOut || remaining[m.pool] <= m.pool.min() || !sc.tryRemoveFromSimulation(m) {
			m.unneededSince = time.Time{}
			m.drainCancelled = isDraining(m)
			continue
		}
		remaining[m.pool]--
		m.unneededSince = cmp.Or(m.unneededSince, s.now)
		if isReady(m) && s.elapsedOrRequeue(m.unneededSince, m.pool.Spec.ScaleDownAfter.Duration) {
			s.setPhase(m, v1alpha1.ClaimDraining, "it is not needed")
		}
	}
}

// scaleDownCandidates returns the machines that could take pods: first the Draining ones, and then those with the
// fewest of the tenant's pods.
func (sc *scaler) scaleDownCandidates() []*machine {
	candidates := filter(sc.scope.machines, func(m *machine) bool {
		return m.pool != nil && !m.MarkedForDeletion && (isReady(m) || isDraining(m))
	})
	load := func(m *machine) int {
		if isDraining(m) {
			return -1
		}
		return len(filter(m.pods, sc.cluster.IsTenantPod))
	}
	slices.SortStableFunc(candidates, func(a, b *machine) int { return load(a) - load(b) })
	return candidates
}

// tryRemoveFromSimulation moves a machine's pods to other nodes in the simulation. It returns false, and changes
// nothing, if the machine has to stay.
func (sc *scaler) tryRemoveFromSimulation(m *machine) bool {
	mustStay := m.HoldsVolume || m.podsUnknown || sc.nominated[m.Name]
	if mustStay || sc.timedOut() || slices.ContainsFunc(m.pods, sc.cluster.IsPinned) {
		return false
	}
	// A PodDisruptionBudget keeps a drain from starting, but does not cancel one. During a drain, it allows no
	// disruption only until the last evicted pod has been replaced.
	if isReady(m) && slices.ContainsFunc(m.pods, sc.cluster.IsBlockedByPDB) {
		return false
	}
	after, destinations := sc.simulateRemoval(m)
	isUpcomingDestination := func(other *machine) bool { return isProvisioning(other) && destinations[other.Name] }
	if after == nil || slices.ContainsFunc(sc.scope.machines, isUpcomingDestination) {
		return false
	}
	sc.simulator = after
	maps.Copy(sc.nominated, destinations)
	return true
}
