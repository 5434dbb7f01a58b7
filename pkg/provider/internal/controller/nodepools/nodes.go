package nodepools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/workload"
)

const readyMessage = "the node takes pods"

// maxRememberedResources bounds what a pool keeps of a Node, whose status a tenant can write, after that has gone.
const maxRememberedResources = 64

// reconcileNodes initializes the Nodes of new machines, and deletes the pools' Nodes that have no machine.
func reconcileNodes(ctx context.Context, s *scope) (err error) {
	for _, node := range filter(s.observed.Nodes, workload.IsPoolNode) {
		err = cmp.Or(err, reconcileNode(ctx, s, node))
	}
	return err
}

func reconcileNode(ctx context.Context, s *scope, node *corev1.Node) (err error) {
	client := s.worker.client
	switch m := s.machine(node.Name); {
	case m == nil:
		if !s.store.Tracks(node.Name, "") {
			err = client.DeleteNode(ctx, node, s.observed.PodsOn(node.Name))
		}
	case isDestroyed(m):
		if err = client.DeleteNode(ctx, node, m.pods); err == nil {
			m.node = nil
		}
	case m.ID != "" && workload.IsUninitialized(node):
		err = client.InitializeNode(ctx, node, m.Machine)
		if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) {
			m.initErr = fmt.Errorf("the cluster refuses a change to its Node: %.300s", err.Error())
		}
	}
	return err
}

// syncPhases makes each machine's phase follow its Node. Afterwards, a Ready machine has a Node.
func syncPhases(s *scope) {
	for _, m := range filter(s.machines, mayHaveJoined) {
		switch err := workload.CheckReady(m.node); {
		case isDraining(m) && isHeldByVolume(m):
			m.MarkedForDeletion = false // this lets the scale-down cancel the drain
			s.store.Save(m.Machine)
		case isDraining(m):
			if err != nil {
				s.terminate(m, m.Message) // the pods of a node that is not Ready would never terminate
			}
		case err == nil && !workload.IsUninitialized(m.node):
			syncReady(s, m)
		default:
			syncNotReady(s, m, cmp.Or(m.initErr, err, errors.New("its Node could not be initialized")).Error())
		}
	}
}

func syncReady(s *scope, m *machine) {
	if p := m.pool; p != nil {
		if m.Phase == v1alpha1.ClaimJoining {
			p.failure = ""
		}
		if m.SpecHash == p.specHash && len(m.node.Status.Allocatable) <= maxRememberedResources {
			p.allocatable, p.allocatableFor = m.node.Status.Allocatable, m.SpecHash
		}
	}
	message := readyMessage
	switch pinned := filter(m.pods, s.observed.IsPinned); {
	case m.HoldsVolume:
		message += ", and stays as it is while it " + describeVolumes(m)
	case len(pinned) > 0 && isOutdated(m):
		pod := slices.MinFunc(pinned, func(a, b *corev1.Pod) int { return cmp.Compare(a.UID, b.UID) })
		message += fmt.Sprintf(", but is out of date: it is replaced once the pod %s/%s, which cannot move, has gone",
			pod.Namespace, pod.Name)
	}
	s.setPhase(m, v1alpha1.ClaimReady, message)
}

func syncNotReady(s *scope, m *machine, why string) {
	switch {
	case isReady(m):
		s.setPhase(m, v1alpha1.ClaimNotReady, why)
		if m.class != nil {
			m.class.ListSoon()
		}
		s.requeueAfter(0)
	case m.HoldsVolume: // it stays even if the driver no longer lists it
		s.setPhase(m, m.Phase, why+"; it stays while it "+describeVolumes(m))
	case m.class == nil:
		s.setPhase(m, m.Phase, why+"; the operator has removed its class "+m.Class)
	case m.class.IsMissing(m.Machine):
		s.fail(m, "the driver no longer has the machine")
	case isNotReady(m):
		if s.elapsedOrRequeue(m.Since, m.class.NotReadyTimeout) {
			s.fail(m, fmt.Sprintf("the node was not ready for %s: %s", m.class.NotReadyTimeout, why))
		}

	// In the remaining cases, the machine is Joining.
	case isOutdated(m):
		s.terminate(m, outdatedMessage)
	case s.elapsedOrRequeue(m.Since, m.class.JoinTimeout):
		s.fail(m, fmt.Sprintf("the machine was not a ready node after %s: %s", m.class.JoinTimeout, why))
	case m.node != nil:
		s.setPhase(m, m.Phase, "the machine has joined, but "+why)
	}
}
