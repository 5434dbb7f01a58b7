package nodepools

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// judge follows each machine's Node. Afterwards, one that is Ready has a Node.
func (r *round) judge() {
	for _, m := range r.machines {
		node := r.seen.node(m.Name)
		if m.Phase == v1alpha1.ClaimCreating || isLeaving(m) {
			continue
		}
		switch why := whyNotReady(node); {
		case m.Phase == v1alpha1.ClaimDraining && m.HoldsVolume && !m.DeleteRequested:
			m.MarkedForDeletion = false // so its drain is called off
			r.ledger.save(m)
		case m.Phase == v1alpha1.ClaimDraining:
			if why != "" {
				r.discard(m, m.Message) // its pods would never end
			}
		case why == "" && !hasTaint(node, uninitializedTaint):
			r.noteReady(m, node)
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
			sweeper.due.Fire()
		}
		r.wakeAt(r.now)
	case m.HoldsVolume: // whatever a list says
		r.move(m, m.Phase, why+"; it stays while it "+describeVolumes(m))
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

func (r *round) noteReady(m *state.Machine, node *corev1.Node) {
	if p := r.poolOf(m); p != nil {
		if m.Phase == v1alpha1.ClaimJoining {
			p.failure = ""
		}
		if p.class != nil && m.SpecHash == r.shapeOf(p) {
			p.shape, p.allocatable = m.SpecHash, node.Status.Allocatable
		}
	}
	message := "the node takes pods"
	if m.HoldsVolume {
		message += ", and stays as it is while it " + describeVolumes(m)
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
