package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// doomUnwanted dooms the machines whose Cluster, NodePool or NodeClaim is going. It works while the cluster does not answer.
func (r *round) doomUnwanted(ctx context.Context) (err error) {
	for _, m := range r.machines {
		p, claim := r.poolOf(m), r.Claim(m.Name)
		switch {
		case isLeaving(m):
		case r.Cluster != nil && (r.Cluster.DeletionTimestamp != nil || string(r.Cluster.UID) != m.Owner.UID):
			r.discard(m, "its Cluster has been deleted")
		case r.Record != nil && r.Record.Power == v1alpha1.PowerOff && (!m.HoldsVolume || m.Ordered):
			r.discard(m, "its Cluster is switched off")
		case m.Ordered:
			if r.passed(m.Since.Add(drainLimit)) || (r.Cluster == nil && r.Workspace != nil) {
				r.discard(m, "its node could not be drained")
			}
		case p != nil && p.DeletionTimestamp != nil:
			r.order(m, "its NodePool has been deleted")
		case claim != nil && claim.DeletionTimestamp != nil:
			r.order(m, "its NodeClaim has been deleted")
		case p == nil && r.config.KCP.Settled(m.Owner.Endpoint): // a cache that lacks it proves nothing
			there, failure := r.config.KCP.Exists(ctx, m.Owner.Endpoint, kube.NodePools.Resource, kcpwatch.Key{LogicalCluster: r.key.LogicalCluster, Name: m.Pool}, types.UID(m.PoolUID))
			err = errors.Join(err, failure)
			if failure == nil && !there {
				r.order(m, "its NodePool has gone")
			}
		}
	}
	return err
}

// order is doom for a deletion that somebody waits for: the drain has a time limit, and a local volume does not stop it.
func (r *round) order(m *state.Machine, why string) {
	m.Ordered, m.Since = true, r.now
	r.doom(m, why)
	r.wakeAt(r.now)
}

// judge follows each machine's Node. Afterwards, one that is Ready has a Node.
func (r *round) judge() {
	for _, m := range r.machines {
		node := r.seen.node(m.Name)
		if m.Phase == v1alpha1.ClaimCreating || isLeaving(m) {
			continue
		}
		var volume string
		if node != nil {
			if volume = r.seen.volumes.LocalTo(node, m.Labels); m.HoldsVolume != (volume != "") {
				m.HoldsVolume = !m.HoldsVolume
				r.ledger.save(m)
			}
		}
		switch why := whyNotReady(node); {
		case m.Phase == v1alpha1.ClaimDraining && m.HoldsVolume && !m.Ordered:
			m.Doomed = false // so its drain is called off
			r.ledger.save(m)
		case m.Phase == v1alpha1.ClaimDraining:
			if why != "" {
				r.discard(m, m.Message) // its pods would never end
			}
		case why == "" && !hasTaint(node, uninitializedTaint):
			r.noteReady(m, node, volume)
		default:
			r.noteNotReady(m, cmp.Or(r.refusals[m.Name], why, "its Node cannot be written"))
		}
	}
}

func (r *round) noteNotReady(m *state.Machine, why string) {
	switch sweeper := r.sweepers[m.Class]; {
	case m.Phase == v1alpha1.ClaimReady:
		r.move(m, v1alpha1.ClaimNotReady, why)
		if sweeper != nil {
			sweeper.due.Ring()
		}
		r.wakeAt(r.now)
	case m.HoldsVolume: // whatever a list says
		r.move(m, m.Phase, why+"; it holds a local volume, so it stays until this NodeClaim is deleted")
	case sweeper == nil:
		r.move(m, m.Phase, fmt.Sprintf("%s; the operator has removed its class %s", why, m.Class))
	case sweeper.lacks(m):
		r.fail(m, "the driver no longer has the machine")
	case m.Phase == v1alpha1.ClaimJoining && r.isOutdated(m):
		r.discard(m, outdatedMessage)
	case m.Phase == v1alpha1.ClaimJoining:
		if r.passed(m.Since.Add(sweeper.class.JoinTimeout)) {
			r.fail(m, fmt.Sprintf("the machine was not a ready node after %s: %s", sweeper.class.JoinTimeout, why))
		} else if r.seen.node(m.Name) != nil {
			r.move(m, m.Phase, "the machine has joined, but "+why)
		}
	case r.passed(m.Since.Add(sweeper.class.NotReadyTimeout)):
		r.fail(m, fmt.Sprintf("the node was not ready for %s: %s", sweeper.class.NotReadyTimeout, why))
	}
}

func (r *round) noteReady(m *state.Machine, node *corev1.Node, volume string) {
	if p := r.poolOf(m); p != nil {
		if m.Phase == v1alpha1.ClaimJoining {
			p.failure = ""
		}
		if p.class != nil && m.Shape == r.shapeOf(p) {
			p.shape, p.allocatable = m.Shape, node.Status.Allocatable
		}
	}
	message := "the node takes pods"
	if volume != "" {
		message += ", and stays as it is while it holds the volume " + volume
	} else if pod := r.pinnedTo(m); pod != nil && r.isOutdated(m) {
		message += fmt.Sprintf(", but is out of date: it is replaced once the pod %s/%s, which cannot move, has gone", pod.Namespace, pod.Name)
	}
	r.move(m, v1alpha1.ClaimReady, message)
}

// pinnedTo returns a pod that cannot leave a machine, or nil.
func (r *round) pinnedTo(m *state.Machine) *corev1.Pod {
	pinned := slices.DeleteFunc(r.seen.podsOn(m.Name), func(pod *corev1.Pod) bool { return !r.seen.isPinned(pod) })
	if len(pinned) == 0 {
		return nil
	}
	return slices.MinFunc(pinned, func(a, b *corev1.Pod) int { return cmp.Compare(a.UID, b.UID) })
}
