package nodepools

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/machines"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
)

// The delay after a failure doubles from minRetryDelay to maxRetryDelay. A pool's delay starts anew once a machine has
// joined, and none has failed for backoffResetAfter.
const (
	minRetryDelay     = 5 * time.Second
	maxRetryDelay     = 10 * time.Minute
	backoffResetAfter = time.Hour
)

func retryDelay(failures int) time.Duration {
	return min(minRetryDelay<<min(max(failures, 1)-1, 10), maxRetryDelay)
}

// operation is a create or a destroy that runs in the background. created and err may be read once done is true.
type operation struct {
	isDestroy bool
	cancel    context.CancelFunc

	done    atomic.Bool
	created driver.Machine
	err     error
}

// startOperation calls the driver in the background, and has the worker reconcile when the call returns.
func (w *worker) startOperation(call func(context.Context) (driver.Machine, error)) *operation {
	op := &operation{}
	op.cancel = w.spawn(func(ctx context.Context) {
		op.created, op.err = call(ctx)
		op.done.Store(true)
		w.enqueued.Fire()
	})
	return op
}

// createMachine records a new machine, and starts its creation. It returns nil if the pool can have none now.
func createMachine(s *scope, p *pool) *machine {
	// After a failure, one machine at a time is tried, and only once the failed one's delay has passed.
	backingOff := p.has(hasFailed) || (p.failure != "" && p.has(isProvisioning))
	if backingOff || p.createErr != nil {
		return nil
	}
	class, zone, token := p.class, p.zone, join.NewToken()
	record := &state.Machine{
		Name:    strings.TrimRight(p.Name[:min(len(p.Name), 40)], "-") + "-" + strings.ToLower(rand.Text()[:10]),
		Cluster: s.Record.ID, Owner: s.Record.Owner, Pool: p.Name, PoolUID: string(p.UID), Class: class.Name,
		Version: s.Keeper.Served.Version, Created: time.Now(), SpecHash: p.specHash, Labels: p.labels,
		Token: state.JoinToken{SHA256: token.SHA256(), Expires: s.now.Add(class.DriverTimeout + class.JoinTimeout)},
		Phase: v1alpha1.ClaimCreating, Since: s.now, Message: "the driver is creating the machine",
	}
	keys, err := s.config.Keepers.Dir.Cluster(s.Record.ID).Keys()
	if err == nil {
		err = addRecord(s, record, class)
	}
	if p.createErr = err; policies.IsRefusal(err) {
		return nil // the Cluster is requeued when the Policy has room
	}
	if err != nil {
		if !p.isClassFull() {
			machines.Logger(record).Error("record a new machine", "error", err)
		}
		s.requeueAfter(minRetryDelay)
		return nil
	}

	machines.Logger(record).Info("machine", "phase", record.Phase, "class", record.Class)
	node, recordCopy := p.nodeConfig, *record
	node.Name, node.Token = record.Name, join.Prefix(keys.ServerCA.Cert)+string(token)
	m := s.addMachine(record)
	m.operation = s.worker.startOperation(func(ctx context.Context) (driver.Machine, error) {
		return class.Create(ctx, recordCopy, zone, node.CloudInit())
	})
	return m
}

// addRecord stores a new machine's record, if the Policies and its class allow another machine.
func addRecord(s *scope, record *state.Machine, class *machines.Class) error {
	done, err := s.config.Policies.Reserve(s.worker.ctx, policies.Nodes, s.key, record.Name)
	defer done()
	if err != nil {
		return err
	}
	return s.store.Add(record, class.MaxMachines)
}

// collectOperations applies the results of the operations that have finished.
func collectOperations(s *scope) {
	for _, m := range s.machines {
		op, creating := m.operation, m.Phase == v1alpha1.ClaimCreating
		if op == nil && creating {
			m.Failure = "the provider was stopped while the driver made the machine"
			s.terminate(m, m.Failure)
		}
		if op == nil || !op.done.Load() {
			continue
		}
		m.operation = nil
		switch {
		case op.isDestroy && op.err == nil:
			m.destroyed = true
		case op.isDestroy:
			m.destroyFailures++
			m.destroyFailedAt = s.now
			s.setPhase(m, m.Phase, strings.TrimPrefix(m.Failure+"; it cannot be destroyed yet: "+op.err.Error(), "; "))
		case op.err == nil:
			m.ID, m.Addresses = op.created.ID, op.created.Addresses
			if creating {
				s.setPhase(m, v1alpha1.ClaimJoining, "waiting for the machine to join")
			}
		case creating:
			s.fail(m, op.err.Error())
		}
	}
}

// destroyMachines has the driver destroy the Deleting machines, and removes the records of those that it has destroyed.
func destroyMachines(s *scope) {
	for _, m := range s.machines {
		switch {
		case isDestroyed(m):
			finishDestroy(s, m)
		case m.Phase != v1alpha1.ClaimDeleting:
		case m.class == nil:
			s.setPhase(m, m.Phase, "it cannot be destroyed yet: the operator has to bring the class "+m.Class+" back")
		case m.operation != nil:
			if !m.operation.isDestroy {
				m.operation.cancel()
			}
		case s.elapsedOrRequeue(m.destroyFailedAt, retryDelay(m.destroyFailures)):
			class, record := m.class, *m.Machine
			m.operation = s.worker.startOperation(func(ctx context.Context) (driver.Machine, error) {
				return driver.Machine{}, class.Destroy(ctx, record)
			})
			m.operation.isDestroy = true
		}
	}
}

// finishDestroy removes a destroyed machine's record once its Node has gone. The record of a machine that has failed
// stays as Failed for its pool's retry delay, which shows the failure and holds back the next attempt.
func finishDestroy(s *scope, m *machine) {
	mayHaveNode := s.observed == nil || m.node != nil
	canDeleteNode := s.isServing() && s.Cluster != nil && !s.isClusterDeleting()
	if mayHaveNode && canDeleteNode && !s.elapsedOrRequeue(m.Since, reconcileTimeout) {
		return
	}
	p := m.pool
	if !hasFailed(m) || p.isDeleting() || s.isClusterDeleting() {
		s.removeMachine(m)
		return
	}

	s.setPhase(m, v1alpha1.ClaimFailed, m.Failure)
	switch {
	case p != nil:
		if p.failures == 0 { // the failure is from before the provider started
			p.failures, p.failure, p.failedAt = 1, m.Failure, s.now
		}
		// No tenant sees the failure before the provider has read the pool, however long that takes.
		delay := retryDelay(p.failures)
		if s.elapsedOrRequeue(m.Since, delay) && s.elapsedOrRequeue(p.firstSeen, delay) {
			s.removeMachine(m)
		}
	case !isPoolGoneFromCache(s, m):
		s.requeueAfter(minRetryDelay)
	case s.elapsedOrRequeue(m.Since, minRetryDelay):
		s.removeMachine(m)
	}
}

// isPoolGoneFromCache reads the cache anew, because it may have synced since the reconciliation began.
func isPoolGoneFromCache(s *scope, m *machine) bool {
	cache := &s.config.KCP.Cache
	isItsPool := func(p *v1alpha1.NodePool) bool { return string(p.UID) == m.PoolUID }
	return cache.HasSynced(m.Owner.Endpoint) && !slices.ContainsFunc(cache.Nodes(s.key).Pools, isItsPool)
}
