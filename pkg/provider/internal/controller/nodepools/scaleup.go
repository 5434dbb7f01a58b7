package nodepools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/kube/bounds"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/workload"
)

const (
	// maxPodEvents is how many Events one reconciliation writes.
	maxPodEvents = 20
	// maxRefusalLength bounds what such an Event says of one pool.
	maxRefusalLength = 512
	// A pod that seems to fit a Ready node, and stays pending, is ignored from ignorePodAfter until ignorePodUntil. The
	// scheduler must have a rule that the simulator lacks.
	ignorePodAfter = 5 * time.Minute
	ignorePodUntil = time.Hour
	// reasonNoPoolFits is the reason of the Events on pods.
	reasonNoPoolFits = "NoPoolFits"
)

// scaleUp adds a machine to a pool, and returns false if it cannot. A machine that is being drained for its deletion
// lets the pool exceed its max by one.
func (sc *scaler) scaleUp(p *pool) bool {
	limit := p.max()
	if p.has(isDrainingForDeletion) {
		limit++
	}
	return p.count(isActive) < p.max() && sc.addMachine(p, limit) != nil
}

func (sc *scaler) scaleUpToMin() {
	for _, p := range sc.scope.admittedPools {
		for p.count(isActive) < p.min() {
			if !sc.scaleUp(p) {
				break
			}
		}
	}
}

// scaleUpForPendingPods finds or creates a node for each of the tenant's pending pods, the newest first.
func (sc *scaler) scaleUpForPendingPods() {
	s := sc.scope
	fitsSince := map[types.UID]time.Time{}
	for _, pod := range sc.cluster.PendingPods {
		since := s.worker.fitsSince[pod.UID]
		switch {
		case s.elapsedOrRequeue(since, ignorePodUntil): // this includes a pod that is new, whose time is zero
			since = s.now
		case s.elapsedOrRequeue(since, ignorePodAfter):
			fitsSince[pod.UID] = since
			sc.unfitPods[pod] = errors.New(
				"the scheduler refuses this pod a node that it seems to fit: see its FailedScheduling Event")
			continue
		}
		if sc.timedOut() {
			continue
		}
		node := sc.nominate(pod)
		if node == nil && workload.IsUnschedulable(pod) {
			sc.scaleUpFor(pod)
			node = sc.nominate(pod)
		}
		if node != nil && isReady(s.machine(node.Name)) {
			fitsSince[pod.UID] = since
		}
	}
	s.worker.fitsSince = fitsSince
}

// scaleUpFor adds a machine to the first pool that fits a pod and can grow.
func (sc *scaler) scaleUpFor(pod *corev1.Pod) {
	var refusals []string
	var fitting []*pool
	for _, p := range sc.scope.admittedPools {
		if err := sc.simulator.Check(pod, sc.upcomingNode(p, "new")); err != nil {
			refusal := fmt.Sprintf("for the NodePool %s, %v", p.Name, err)
			refusals = append(refusals, bounds.Truncate(refusal, maxRefusalLength))
			continue
		}
		if sc.scaleUp(p) {
			return
		}
		fitting = append(fitting, p)
	}
	for _, p := range fitting {
		p.atMaximum = p.atMaximum || p.count(isActive) >= p.max()
	}
	if len(fitting) == 0 && len(refusals) > 0 && !sc.timedOut() {
		shown := refusals[:min(len(refusals), 4)]
		sc.unfitPods[pod] = errors.New("no new node would take this pod: " + strings.Join(shown, "; "))
	}
}

// findUnfitAddons adds to unfitPods the add-ons' pods that fit no node although the tenant has running pods, as when
// every pool has a taint.
func (sc *scaler) findUnfitAddons() {
	if !sc.cluster.HasScheduledTenantPods {
		return
	}
	for _, pod := range sc.cluster.PendingAddons {
		if workload.IsUnschedulable(pod) && sc.simulator.Clone().Place(pod) == nil && !sc.timedOut() {
			sc.unfitPods[pod] = errors.New("no node takes this add-on, and add-ons bring none: " +
				"give the cluster a NodePool with no taints and a min of 1")
		}
	}
}

// recordPodEvents writes an Event on each pod that no pool would help, once for each message.
func recordPodEvents(ctx context.Context, s *scope, unfitPods map[*corev1.Pod]error) (err error) {
	recorded, written := map[types.UID]string{}, 0
	for pod, why := range unfitPods {
		if s.worker.podEvents[pod.UID] != why.Error() {
			if written == maxPodEvents {
				s.requeueAfter(time.Second)
				continue
			}
			written++
			err = cmp.Or(err, s.worker.client.RecordWarning(ctx, pod, reasonNoPoolFits, why.Error()))
		}
		recorded[pod.UID] = why.Error()
	}
	s.worker.podEvents = recorded
	return err
}
