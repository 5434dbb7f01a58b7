package nodepools

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/machines"
)

// A machine's phases are those of its NodeClaim:
//
//	Creating -> Joining -> Ready <-> NotReady
//	                       Ready <-> Draining
//	any of those -> Deleting -> (Failed, if the machine did not work) -> no record

// machine is a machine in one reconciliation.
type machine struct {
	*state.Machine
	*machineHistory
	// pool is nil if the cache does not have the machine's NodePool. class is nil if the operator has removed it.
	pool  *pool
	class *machines.Class

	// node and pods are set only if the cluster has been listed.
	node *corev1.Node
	pods []*corev1.Pod
	// podsUnknown is true if the machine's pods are not known, because the cluster has too many.
	podsUnknown bool
	// initErr is set if the cluster has refused the initialization of the Node.
	initErr error
	// waitsForVolumes is true if a user has deleted the machine, and it stays for its local volumes.
	waitsForVolumes bool
	// drainCancelled is true for a Draining machine that has to be uncordoned.
	drainCancelled bool
}

// machineHistory is what a worker remembers of a machine between reconciliations.
type machineHistory struct {
	// operation is the call to the driver whose result has not been collected yet, if any.
	operation *operation
	// destroyed is true once the driver's Destroy has succeeded.
	destroyed       bool
	destroyFailures int
	destroyFailedAt time.Time
	// unneededSince is zero while the machine is needed.
	unneededSince time.Time
	// replacement names the machine that was created to replace this one.
	replacement string
}

func exists(m *machine) bool      { return machines.Exists(m.Machine) }
func isDraining(m *machine) bool  { return m.Phase == v1alpha1.ClaimDraining }
func isNotReady(m *machine) bool  { return m.Phase == v1alpha1.ClaimNotReady }
func hasFailed(m *machine) bool   { return m.Failure != "" }
func isDestroyed(m *machine) bool { return m.destroyed || !exists(m) }

// isReady is true for a machine in the phase Ready. m may be nil.
func isReady(m *machine) bool { return m != nil && m.Phase == v1alpha1.ClaimReady }

// isProvisioning is true for a machine that is expected to become Ready for the first time.
func isProvisioning(m *machine) bool {
	return !m.MarkedForDeletion && (m.Phase == v1alpha1.ClaimCreating || m.Phase == v1alpha1.ClaimJoining)
}

// isActive is true for a machine that counts towards its pool's min and max.
func isActive(m *machine) bool {
	return isProvisioning(m) || (!m.MarkedForDeletion && (isReady(m) || isNotReady(m)))
}

// isDrainingForDeletion is true for a drain that goes on even if the machine's capacity is needed.
func isDrainingForDeletion(m *machine) bool { return m.MarkedForDeletion && isDraining(m) }

// isTerminating is true for a machine that is being destroyed, or has been.
func isTerminating(m *machine) bool { return m.Phase == v1alpha1.ClaimDeleting || !exists(m) }

// mayHaveJoined is true for a machine whose phase follows its Node.
func mayHaveJoined(m *machine) bool { return m.Phase != v1alpha1.ClaimCreating && !isTerminating(m) }

// isOutdated is true for a machine that has to be replaced, because its pool or its Cluster has changed.
func isOutdated(m *machine) bool {
	return m.pool != nil && m.pool.class != nil && !m.HoldsVolume && m.SpecHash != m.pool.specHash
}

// addMachine adds a record to the scope, and to its pool.
func (s *scope) addMachine(record *state.Machine) *machine {
	history := cmp.Or(s.worker.machines[record.Name], &machineHistory{})
	s.worker.machines[record.Name] = history
	m := &machine{Machine: record, machineHistory: history, class: s.classes[record.Class]}
	s.machines = append(s.machines, m)
	if m.pool = find(s.pools, func(p *pool) bool { return string(p.UID) == m.PoolUID }); m.pool != nil {
		m.pool.machines = append(m.pool.machines, m)
	}
	return m
}

// removeMachine removes a destroyed machine from the store and from the scope.
func (s *scope) removeMachine(m *machine) {
	s.store.Remove(m.Machine)
	delete(s.worker.machines, m.Name)
	isOther := func(other *machine) bool { return other != m }
	s.machines = filter(s.machines, isOther)
	if m.pool != nil {
		m.pool.machines = filter(m.pool.machines, isOther)
	}
	if len(s.machines) == 0 {
		s.config.OnLastMachineGone(s.key)
	}
	s.requeueAfter(0)
}

// setPhase sets a machine's phase and message, and saves its record if either has changed.
func (s *scope) setPhase(m *machine, phase v1alpha1.ClaimPhase, message string) {
	if m.Phase == phase && m.Message == message {
		return
	}
	if m.Phase != phase {
		machines.Logger(m.Machine).Info("machine", "phase", phase, "why", message)
		m.Since = s.now
	}
	m.Phase, m.Message = phase, message
	if !isProvisioning(m) {
		m.Token = state.JoinToken{}
	}
	s.store.Save(m.Machine)
}

// markForDeletion has a machine drained and destroyed, whether or not its capacity is needed.
func (s *scope) markForDeletion(m *machine, why string) {
	phase := v1alpha1.ClaimDeleting
	if isReady(m) || isDraining(m) {
		phase = v1alpha1.ClaimDraining
	}
	m.MarkedForDeletion = true
	s.setPhase(m, phase, why)
}

// terminate has a machine destroyed with no drain.
func (s *scope) terminate(m *machine, why string) {
	if !isTerminating(m) {
		m.MarkedForDeletion = true
		s.setPhase(m, v1alpha1.ClaimDeleting, why)
	}
}

// fail terminates a machine that does not work, and has its pool back off.
func (s *scope) fail(m *machine, why string) {
	if p := m.pool; p != nil {
		if p.failure == "" && s.now.Sub(p.failedAt) > backoffResetAfter {
			p.failures = 0
		}
		if !p.has(hasFailed) { // machines that fail together are one attempt
			p.failures++
		}
		p.failure, p.failedAt = why, s.now
	}
	m.Failure = why
	s.terminate(m, why)
}
