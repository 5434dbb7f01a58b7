package nodepools

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/fit"
)

const (
	// drainLimit ends the drain of a node whose claim or pool has been deleted, and calls off that of one
	// that is only unneeded.
	drainLimit = 10 * time.Minute
	// cordonGrace lets a pod arrive that the scheduler chose the node for just before the cordon.
	cordonGrace   = time.Second
	evictInterval = 2 * time.Second
	// endGrace is how long a pod is waited for after its own time to end.
	endGrace = 30 * time.Second

	unneededMessage = "it is not needed"
	outdatedMessage = "it no longer matches its NodePool or its Cluster"
)

// trim dooms the newest machines of a pool whose max has been lowered.
func (p *plan) trim() {
	for _, m := range slices.Backward(p.machines) {
		if pool := p.poolOf(m); pool != nil && isStaying(m) && !m.HoldsVolume {
			allowed := pool.max()
			if allowed > 0 && p.count(pool, func(old *state.Machine) bool { return isStaying(old) && p.isOutdated(old) }) > 0 {
				allowed++ // for a successor
			}
			if p.count(pool, isStaying) > allowed {
				p.doom(m, "its NodePool has more than spec.max")
				p.board.Remove(m.Name)
			}
		}
	}
}

func (r *round) isOutdated(m *state.Machine) bool {
	pool := r.poolOf(m)
	return pool != nil && pool.class != nil && !m.HoldsVolume && m.SpecHash != r.shapeOf(pool)
}

// replace makes way for one outdated node at a time, once its pods have somewhere to go.
func (p *plan) replace() {
	i := slices.IndexFunc(p.machines, func(m *state.Machine) bool {
		return m.Phase == v1alpha1.ClaimReady && p.isOutdated(m) && p.pinnedTo(m) == nil
	})
	inTransit := func(m *state.Machine) bool { return p.isOwn(m) && (isComing(m) || (m.MarkedForDeletion && exists(m))) }
	if i < 0 || p.late() || slices.ContainsFunc(p.machines, inTransit) {
		return
	}
	old := p.machines[i]
	pool := p.poolOf(old)
	succeeded := slices.ContainsFunc(p.machines, func(m *state.Machine) bool { return m.Name == p.successors[old.Name] && m.Phase == v1alpha1.ClaimReady })
	if after, _ := p.without(old); !succeeded && (after == nil || p.count(pool, isStaying) <= int(pool.Spec.Min)) {
		if successor := p.grow(pool, true); successor != nil {
			p.successors[old.Name] = successor.Name
			return
		} else if !pool.full && p.count(pool, exists) <= pool.max() {
			return // until the pause after a failure is over
		}
	}
	p.doom(old, outdatedMessage)
	p.board.Remove(old.Name)
}

// without returns the board with a node's pods placed elsewhere, and the nodes that take them, or nil if they do not fit.
// Add-ons need a place only while the tenant has pods.
func (p *plan) without(m *state.Machine) (after *fit.Simulator, takers []string) {
	inUse := slices.ContainsFunc(p.board.Sites, func(s *fit.NodeInfo) bool {
		return slices.ContainsFunc(s.Pods, func(pod *corev1.Pod) bool { return pod.UID != "" && p.seen.isTenants(pod) })
	})
	after = p.board.Clone()
	after.Remove(m.Name)
	for _, pod := range p.seen.podsOn(m.Name) {
		if tenants := p.seen.isTenants(pod); pod.DeletionTimestamp == nil && !comesWithNode(pod) && (tenants || inUse) {
			site := after.Place(pod)
			if site == nil || p.late() {
				return nil, nil
			}
			takers = append(takers, site.Node.Name)
		}
	}
	return after, takers
}

// isNeeded reports whether a node has to stay. If not, it takes the node off the board, and places its pods elsewhere.
func (p *plan) isNeeded(m *state.Machine, pool *pool, staying int) bool {
	if m.HoldsVolume || p.awaited[m.Name] || p.late() || staying <= int(pool.Spec.Min) || slices.ContainsFunc(p.seen.podsOn(m.Name), func(pod *corev1.Pod) bool {
		// Once the drain has begun, a budget that allows nothing is waiting for the last pod that it let go.
		return p.seen.isPinned(pod) || (m.Phase == v1alpha1.ClaimReady && p.seen.isTenants(pod) && p.seen.isProtected(pod))
	}) {
		return true
	}
	after, takers := p.without(m)
	if after == nil || slices.ContainsFunc(p.machines, func(other *state.Machine) bool { return isComing(other) && slices.Contains(takers, other.Name) }) {
		return true
	}
	p.board = after
	for _, name := range takers {
		p.awaited[name] = true
	}
	return false
}

// shrink cordons the nodes that have been unneeded for long enough, and looks again at those that it has.
func (p *plan) shrink(ctx context.Context) (err error) {
	load := func(m *state.Machine) int {
		if m.Phase == v1alpha1.ClaimDraining {
			return -1
		}
		return len(slices.DeleteFunc(p.seen.podsOn(m.Name), func(pod *corev1.Pod) bool { return !p.seen.isTenants(pod) }))
	}
	takesPods := func(m *state.Machine) bool {
		return !m.MarkedForDeletion && (m.Phase == v1alpha1.ClaimReady || m.Phase == v1alpha1.ClaimDraining)
	}
	for _, m := range p.machines { // the pods that a doomed node lets go will need room
		for _, pod := range p.seen.podsOn(m.Name) {
			if m.MarkedForDeletion && m.Phase == v1alpha1.ClaimDraining && p.seen.isTenants(pod) && !p.late() {
				if site := p.board.Place(pod); site != nil {
					p.awaited[site.Node.Name] = true
				}
			}
		}
	}
	spared := map[*pool]int{}
	for _, m := range slices.SortedStableFunc(slices.Values(p.machines), func(a, b *state.Machine) int { return load(a) - load(b) }) {
		pool := p.poolOf(m)
		if pool == nil || !takesPods(m) {
			continue
		}
		draining := m.Phase == v1alpha1.ClaimDraining
		if (draining && p.passed(m.Since.Add(drainLimit))) || p.isNeeded(m, pool, p.count(pool, takesPods)-spared[pool]) {
			delete(p.unneeded, m.Name)
			if draining {
				p.needed = append(p.needed, m)
				failure := p.cordon(ctx, m, false)
				err = errors.Join(err, failure)
				if failure == nil {
					p.move(m, v1alpha1.ClaimReady, "the node takes pods")
				}
			}
			continue
		}
		spared[pool]++
		if p.unneeded[m.Name].IsZero() {
			p.unneeded[m.Name] = p.now
		}
		if !draining && p.passed(p.unneeded[m.Name].Add(pool.Spec.ScaleDownAfter.Duration)) {
			p.move(m, v1alpha1.ClaimDraining, unneededMessage)
		}
	}
	return err
}

func (r *round) cordon(ctx context.Context, m *state.Machine, on bool) error {
	_, err := r.link.scaler.Nodes().Patch(ctx, m.Name, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, on), metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// drain cordons the nodes that are to go, and evicts their pods in a later round, which has read the cluster again.
func (r *round) drain(ctx context.Context) (err error) {
	for _, m := range r.machines {
		node := r.seen.node(m.Name)
		switch {
		case m.Phase != v1alpha1.ClaimDraining || node == nil || slices.Contains(r.needed, m) || (m.HoldsVolume && !m.DeleteRequested):
		case !node.Spec.Unschedulable:
			err = errors.Join(err, r.cordon(ctx, m, true))
		case r.passed(m.Since.Add(cordonGrace)):
			err = errors.Join(err, r.evict(ctx, m))
		}
	}
	return err
}

// evict evicts a node's pods, and discards its machine once the tenant's have gone. It does not wait for add-ons.
func (r *round) evict(ctx context.Context, m *state.Machine) (err error) {
	why, _, _ := strings.Cut(m.Message, ";")
	left, message := false, why
	for _, pod := range r.seen.podsOn(m.Name) {
		if pod.DeletionTimestamp != nil {
			left = left || (r.seen.isTenants(pod) && !r.passed(pod.DeletionTimestamp.Add(endGrace)))
			continue
		} else if comesWithNode(pod) {
			continue
		}
		left = left || r.seen.isTenants(pod)
		// With no retries: the apiserver asks for ten seconds' patience with each refusal.
		failure := r.link.scaler.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0).
			Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID))}).Do(ctx).Error()
		if apierrors.IsTooManyRequests(failure) {
			message = fmt.Sprintf("%s; a disruption budget keeps the pod %s/%s", why, pod.Namespace, pod.Name)
			r.wakeAt(r.now.Add(evictInterval))
		} else if !apierrors.IsNotFound(failure) {
			err = errors.Join(err, failure)
		}
	}
	if left {
		r.move(m, m.Phase, message)
	} else {
		r.discard(m, why)
	}
	return err
}
