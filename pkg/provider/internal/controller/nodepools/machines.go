package nodepools

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
)

// The pause after a failure doubles from the first of these to the last. It starts anew once a machine has
// joined, and none has failed for forgiveAfter.
const firstRetry, lastRetry, forgiveAfter = 5 * time.Second, 10 * time.Minute, time.Hour

func retryPause(failures int) time.Duration {
	return min(firstRetry<<min(max(failures, 1)-1, 10), lastRetry)
}

// call is a create or a destroy that a driver has been asked for. made, err and ended are set once done is closed.
type call struct {
	destroys bool
	cancel   context.CancelFunc
	// failures counts the destroys before it.
	failures int

	done  chan struct{}
	made  driver.Machine
	err   error
	ended time.Time
	heard bool
}

func (r *round) call(m *state.Machine, c *call, do func(context.Context) (driver.Machine, error)) {
	ctx, cancel := context.WithCancel(r.life)
	c.done, c.cancel, r.calls[m.Name] = make(chan struct{}), cancel, c
	due := r.due
	r.running.Go(func() {
		defer due.Fire()
		defer close(c.done)
		defer cancel()
		c.made, c.err = do(ctx)
		c.ended = time.Now()
	})
}

func exists(m *state.Machine) bool { return m.Phase != v1alpha1.ClaimFailed }

func isComing(m *state.Machine) bool {
	return !m.MarkedForDeletion && (m.Phase == v1alpha1.ClaimCreating || m.Phase == v1alpha1.ClaimJoining)
}

func isStaying(m *state.Machine) bool {
	return isComing(m) || (!m.MarkedForDeletion && (m.Phase == v1alpha1.ClaimReady || m.Phase == v1alpha1.ClaimNotReady))
}

func isLeaving(m *state.Machine) bool {
	return m.Phase == v1alpha1.ClaimDeleting || m.Phase == v1alpha1.ClaimFailed
}

// move saves a machine if that changes it.
func (r *round) move(m *state.Machine, phase v1alpha1.ClaimPhase, message string) {
	if m.Phase == phase && m.Message == message {
		return
	}
	if m.Phase != phase {
		logFor(m).Info("machine", "phase", phase, "why", message)
		m.Since = r.now
	}
	m.Phase, m.Message = phase, message
	if !isComing(m) {
		m.Token = state.JoinToken{}
	}
	r.ledger.save(m)
}

// doom has a machine drained and destroyed, needed or not.
func (r *round) doom(m *state.Machine, why string) {
	phase := v1alpha1.ClaimDraining
	if m.Phase != v1alpha1.ClaimReady && m.Phase != phase {
		phase = v1alpha1.ClaimDeleting
	}
	m.MarkedForDeletion = true
	r.move(m, phase, why)
}

// discard has a machine destroyed at once, with no drain.
func (r *round) discard(m *state.Machine, why string) {
	if !isLeaving(m) {
		m.MarkedForDeletion = true
		r.move(m, v1alpha1.ClaimDeleting, why)
	}
}

func (r *round) fail(m *state.Machine, why string) {
	if p := r.poolOf(m); p != nil {
		if p.failure == "" && r.now.Sub(p.failed) > forgiveAfter {
			p.failures = 0
		}
		if r.count(p, func(other *state.Machine) bool { return other.Failure != "" }) == 0 { // those that fail together are one try
			p.failures++
		}
		p.failure, p.failed = why, r.now
	}
	m.Failure = why
	r.discard(m, why)
}

// create returns nil, and notes why in the pool, if there can be no new machine now.
func (r *round) create(p *pool) *state.Machine {
	// After a failure, one at a time, and only when the last has had its pause.
	if r.count(p, func(m *state.Machine) bool { return m.Failure != "" || (p.failure != "" && isComing(m)) }) > 0 {
		return nil
	}
	keys, err := r.config.Keepers.Dir.Cluster(r.Record.ID).Keys()
	token, class := join.NewToken(), p.class
	m := &state.Machine{
		Name:    strings.TrimRight(p.Name[:min(len(p.Name), 40)], "-") + "-" + strings.ToLower(rand.Text()[:10]),
		Cluster: r.Record.ID, Owner: r.Record.Owner, Pool: p.Name, PoolUID: string(p.UID), Class: class.Name, Version: r.Keeper.Served.Version,
		Created: time.Now(), SpecHash: r.shapeOf(p), Labels: p.labels(),
		Token: state.JoinToken{SHA256: token.SHA256(), Expires: r.now.Add(class.DriverTimeout + class.JoinTimeout)},
		Phase: v1alpha1.ClaimCreating, Since: r.now, Message: "the driver is making the machine",
	}
	if err == nil && p.limit == "" {
		var done func()
		done, err = r.config.Policies.Reserve(r.life, policies.Nodes, r.key, m.Name)
		defer done()
		if policies.IsRefusal(err) {
			p.limit = err.Error()
		}
	}
	if p.limit != "" {
		return nil
	} else if err == nil {
		err = r.ledger.add(m, class.MaxMachines)
	}
	p.full = errors.Is(err, errClassFull)
	if err != nil {
		r.wakeAt(r.now.Add(firstRetry))
		if !p.full {
			p.hostErr = err
			logFor(m).Error("note a new machine", "error", err)
		}
		return nil
	}
	logFor(m).Info("machine", "phase", m.Phase, "class", m.Class)
	r.machines = append(r.machines, m)
	node, request := r.nodeOf(p), r.sweepers[class.Name].request(m.Name, "")
	node.Name, node.Token = m.Name, join.Prefix(keys.ServerCA.Cert)+string(token)
	request.Cluster, request.Zone = string(m.Cluster), p.zone
	request.MilliCPU, request.MemoryMB = class.Capacity.Cpu().MilliValue(), class.Capacity.Memory().Value()>>20
	r.call(m, &call{}, func(ctx context.Context) (driver.Machine, error) {
		return class.Machines.Create(ctx, request, node.CloudInit())
	})
	return m
}

func (r *round) hearDriver() {
	for _, m := range r.machines {
		c := r.calls[m.Name]
		if c == nil && m.Phase == v1alpha1.ClaimCreating {
			m.Failure = "the provider was stopped while the driver made the machine"
			r.discard(m, m.Failure)
		}
		if c == nil || c.heard {
			continue
		}
		select {
		case <-c.done:
			c.heard = true
		default:
			continue
		}
		switch {
		case c.destroys && c.err != nil:
			r.move(m, m.Phase, strings.TrimPrefix(m.Failure+"; it cannot be destroyed yet: "+c.err.Error(), "; "))
		case c.destroys:
		case c.err == nil:
			m.ID, m.Addresses = c.made.ID, c.made.Addresses
			if m.Phase == v1alpha1.ClaimCreating {
				r.move(m, v1alpha1.ClaimJoining, "waiting for the machine to join")
			}
		case m.Phase == v1alpha1.ClaimCreating:
			r.fail(m, c.err.Error())
		}
	}
}

// isDestroyed is true from when the driver has said so.
func (r *round) isDestroyed(m *state.Machine) bool {
	c := r.calls[m.Name]
	return m.Phase == v1alpha1.ClaimFailed || (c != nil && c.destroys && c.heard && c.err == nil)
}

// hasPaused reports whether a failed machine has been shown for long enough. After the provider has started, that
// counts from when it has read the machine's pool, however long that takes: no tenant sees the failure before.
func (r *round) hasPaused(m *state.Machine, p *pool) bool {
	if p == nil {
		if !r.isPoolGone(m) {
			r.wakeAt(r.now.Add(firstRetry))
			return false
		}
		return r.passed(m.Since.Add(firstRetry))
	}
	if p.failures == 0 {
		p.failures, p.failure, p.failed = 1, m.Failure, r.now
	}
	pause := retryPause(p.failures)
	return r.passed(m.Since.Add(pause)) && r.passed(p.firstRead.Add(pause))
}

// isPoolGone reads the cache anew, as it may have filled since the round began.
func (r *round) isPoolGone(m *state.Machine) bool {
	if !r.config.KCP.Cache.HasSynced(m.Owner.Endpoint) {
		return false
	}
	cached := r.config.KCP.Cache.Nodes(r.key)
	return !slices.ContainsFunc(cached.Pools, func(p *v1alpha1.NodePool) bool { return string(p.UID) == m.PoolUID })
}

// destroy asks the driver, and forgets the machines that have gone.
func (r *round) destroy() {
	before := len(r.machines)
	r.machines = slices.DeleteFunc(r.machines, func(m *state.Machine) bool {
		p, c, sweeper := r.poolOf(m), r.calls[m.Name], r.sweepers[m.Class]
		switch {
		case r.isDestroyed(m):
			if r.answers() && (r.seen == nil || r.seen.node(m.Name) != nil) && r.Cluster != nil && r.Cluster.DeletionTimestamp == nil && !r.passed(m.Since.Add(roundTimeout)) {
				return false // until its Node has gone
			}
			if m.Failure != "" && (p == nil || p.DeletionTimestamp == nil) && (r.Cluster == nil || r.Cluster.DeletionTimestamp == nil) {
				r.move(m, v1alpha1.ClaimFailed, m.Failure)
				if !r.hasPaused(m, p) {
					return false
				}
			}
			r.ledger.remove(m)
			delete(r.calls, m.Name)
			delete(r.unneeded, m.Name)
			delete(r.successors, m.Name)
			r.wakeAt(r.now)
			return true
		case m.Phase != v1alpha1.ClaimDeleting:
		case sweeper == nil:
			r.move(m, m.Phase, fmt.Sprintf("it cannot be destroyed yet: the operator has to bring the class %s back", m.Class))
		case c != nil && !c.heard && !c.destroys:
			c.cancel()
		case c == nil || (c.heard && (!c.destroys || r.passed(c.ended.Add(retryPause(c.failures+1))))):
			next, doomed := &call{destroys: true}, *m
			if c != nil && c.destroys {
				next.failures = c.failures + 1
			}
			r.call(m, next, func(ctx context.Context) (driver.Machine, error) {
				return driver.Machine{}, sweeper.destroy(ctx, doomed)
			})
		}
		return false
	})
	if before > 0 && len(r.machines) == 0 {
		r.config.Emptied(r.key)
	}
}
