package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// The pause after a failure doubles from the first of these to the last.
const firstRetry, lastRetry = 5 * time.Second, 10 * time.Minute

func retryPause(failures int) time.Duration {
	return min(firstRetry<<min(max(failures, 1)-1, 10), lastRetry)
}

// call is the last one to a machine's driver. made, err and ended are set once done is closed.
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
		defer due.raise()
		defer close(c.done)
		defer cancel()
		c.made, c.err = do(ctx)
		c.ended = time.Now()
	})
}

func exists(m *state.Machine) bool { return m.Phase != v1alpha1.ClaimFailed }

func isComing(m *state.Machine) bool {
	return !m.Doomed && (m.Phase == v1alpha1.ClaimCreating || m.Phase == v1alpha1.ClaimJoining)
}

func isStaying(m *state.Machine) bool {
	return isComing(m) || (!m.Doomed && (m.Phase == v1alpha1.ClaimReady || m.Phase == v1alpha1.ClaimNotReady))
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
	if m.Phase, m.Message = phase, message; !isComing(m) {
		m.Token = state.JoinToken{}
	}
	r.ledger.save(m)
}

// doom has a machine drained and destroyed, needed or not.
func (r *round) doom(m *state.Machine, why string) {
	if m.Doomed || isLeaving(m) {
		return
	}
	phase := v1alpha1.ClaimDraining
	if m.Phase != v1alpha1.ClaimReady && m.Phase != phase {
		phase = v1alpha1.ClaimDeleting
	}
	m.Doomed = true
	r.move(m, phase, why)
}

// discard has it destroyed at once.
func (r *round) discard(m *state.Machine, why string) {
	if !isLeaving(m) {
		m.Doomed = true
		r.move(m, v1alpha1.ClaimDeleting, why)
	}
}

func (r *round) fail(m *state.Machine, why string) {
	if p := r.poolOf(m); p != nil {
		p.failures, p.failure = p.failures+1, why
	}
	m.Failure = why
	r.discard(m, why)
}

// create returns nil, and notes why in the pool, if there can be no new machine now.
func (r *round) create(p *pool) *state.Machine {
	// After a failure, one at a time, and only when the last has had its pause.
	if r.count(p, func(m *state.Machine) bool { return m.Failure != "" || (p.failures > 0 && isComing(m)) }) > 0 {
		return nil
	}
	keys, err := r.config.Keepers.Dir.Cluster(r.Record.ID).Keys()
	token, class := join.NewToken(), p.class
	m := &state.Machine{
		Name:    strings.TrimRight(p.Name[:min(len(p.Name), 40)], "-") + "-" + strings.ToLower(rand.Text()[:10]),
		Cluster: r.Record.ID, Owner: r.Record.Owner, Pool: p.Name, PoolUID: string(p.UID), Class: class.Name, Version: r.Keeper.Served.Version,
		Created: time.Now(), Shape: r.shapeOf(p), Labels: p.labels(),
		Token: state.JoinToken{SHA256: token.SHA256(), Expires: r.now.Add(class.DriverTimeout + class.JoinTimeout)},
		Phase: v1alpha1.ClaimCreating, Since: r.now, Message: "the driver is making the machine",
	}
	if err == nil {
		err = r.ledger.add(m, class.MaxMachines)
	}
	if p.full = errors.Is(err, errClassFull); err != nil {
		if r.wakeAt(r.now.Add(firstRetry)); !p.full {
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
			if m.ID, m.Addresses = c.made.ID, c.made.Addresses; m.Phase == v1alpha1.ClaimCreating {
				r.move(m, v1alpha1.ClaimJoining, "waiting for the machine to join")
			}
		case m.Phase == v1alpha1.ClaimCreating:
			r.fail(m, c.err.Error())
		}
	}
}

// doomUnwanted needs nothing of the cluster itself.
func (r *round) doomUnwanted(ctx context.Context) (err error) {
	for _, m := range r.machines {
		p, claim := r.poolOf(m), r.Claim(m.Name)
		switch gone := p == nil && r.config.KCP.Settled(m.Owner.Endpoint); {
		case isLeaving(m):
		case r.Cluster != nil && (r.Cluster.DeletionTimestamp != nil || string(r.Cluster.UID) != m.Owner.UID):
			r.discard(m, "its Cluster has been deleted")
		case r.Record != nil && r.Record.Power == v1alpha1.PowerOff && (!m.HoldsVolume || m.Doomed):
			r.discard(m, "its Cluster is switched off")
		case m.Doomed:
		case p != nil && p.DeletionTimestamp != nil:
			r.doom(m, "its NodePool has been deleted")
		case claim != nil && claim.DeletionTimestamp != nil:
			r.doom(m, "its NodeClaim has been deleted")
		case gone: // a cache that lacks it proves nothing
			there, failure := r.config.KCP.Exists(ctx, m.Owner.Endpoint, kube.NodePools.Resource, kcpwatch.Key{LogicalCluster: r.key.LogicalCluster, Name: m.Pool}, types.UID(m.PoolUID))
			if err = errors.Join(err, failure); failure == nil && !there {
				r.doom(m, "its NodePool has gone")
			}
		}
		// A drain can wait for a disruption budget for ever, unless somebody waits for the drain.
		deleted := p == nil || p.DeletionTimestamp != nil || (claim != nil && claim.DeletionTimestamp != nil)
		if m.Doomed && m.Phase == v1alpha1.ClaimDraining && deleted && (r.passed(m.Since.Add(drainLimit)) || (r.Cluster == nil && r.Workspace != nil)) {
			r.discard(m, "its node could not be drained")
		}
	}
	return err
}

// judge follows each machine's Node.
func (r *round) judge() {
	for _, m := range r.machines {
		node, p, sweeper := r.seen.node(m.Name), r.poolOf(m), r.sweepers[m.Class]
		if m.Phase == v1alpha1.ClaimCreating || isLeaving(m) {
			continue
		}
		var volume string
		if node != nil {
			if volume = r.seen.volumes.LocalTo(node); m.HoldsVolume != (volume != "") {
				m.HoldsVolume = !m.HoldsVolume
				r.ledger.save(m)
			}
		}
		switch why := whyNotReady(node); {
		case m.Phase == v1alpha1.ClaimDraining:
			if why != "" {
				r.discard(m, m.Message) // its pods would never end
			}
		case why == "" && !hasTaint(node, uninitializedTaint):
			r.noteReady(m, p, node, volume)
		case sweeper == nil:
		case sweeper.lacks(m):
			r.fail(m, "the driver no longer has the machine")
		case m.Phase == v1alpha1.ClaimJoining:
			if r.passed(m.Since.Add(sweeper.class.JoinTimeout)) {
				r.fail(m, fmt.Sprintf("the machine was not a ready node after %s: %s", sweeper.class.JoinTimeout, cmp.Or(why, "its Node cannot be written")))
			}
		case m.Phase == v1alpha1.ClaimReady:
			r.move(m, v1alpha1.ClaimNotReady, why)
			sweeper.due.raise()
			r.wakeAt(r.now)
		case m.HoldsVolume:
			r.move(m, m.Phase, why+"; it holds a local volume, so it stays until this NodeClaim is deleted")
		case r.passed(m.Since.Add(sweeper.class.NotReadyTimeout)):
			r.fail(m, fmt.Sprintf("the node was not ready for %s: %s", sweeper.class.NotReadyTimeout, why))
		}
	}
}

func (r *round) noteReady(m *state.Machine, p *pool, node *corev1.Node, volume string) {
	if p != nil {
		if m.Phase == v1alpha1.ClaimJoining {
			p.failures, p.failure = 0, ""
		}
		if p.class != nil && m.Shape == r.shapeOf(p) {
			p.shape, p.allocatable = m.Shape, node.Status.Allocatable
		}
	}
	if volume == "" {
		r.move(m, v1alpha1.ClaimReady, "the node takes pods")
	} else {
		r.move(m, v1alpha1.ClaimReady, "the node takes pods, and stays as it is while it holds the volume "+volume)
	}
}

// isDestroyed is true from when the driver has said so.
func (r *round) isDestroyed(m *state.Machine) bool {
	c := r.calls[m.Name]
	return m.Phase == v1alpha1.ClaimFailed || (c != nil && c.destroys && c.heard && c.err == nil)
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
			// A pool that is not in the cache may be in a moment, as when the provider has just started.
			if m.Failure != "" && (p == nil || p.DeletionTimestamp == nil) && (r.Cluster == nil || r.Cluster.DeletionTimestamp == nil) {
				pause := firstRetry
				if p != nil {
					pause = retryPause(p.failures)
				}
				if r.move(m, v1alpha1.ClaimFailed, m.Failure); !r.passed(m.Since.Add(pause)) {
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
