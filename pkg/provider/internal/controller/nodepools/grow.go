package nodepools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/fit"
)

const (
	// settling is how long a new node's taints and resources may still change, as its DaemonSets start.
	settling = time.Minute
	// maxWaiting is how many pods a round places, and maxEvents to how many it says that they do not fit.
	maxWaiting, maxEvents = 1000, 20
	// planTimeout bounds the processor time of a round. What it has not placed by then waits for the next.
	planTimeout = 5 * time.Second
	// A pod that the scheduler has refused a node for so long, which it seems to fit, is not demand until hopeFor is over.
	refusedFor, hopeFor = 5 * time.Minute, time.Hour
	// reasonNoPoolFits is that of an Event on a pod.
	reasonNoPoolFits = "NoPoolFits"
)

// plan is where the cluster's pods would run.
type plan struct {
	*round
	board *fit.Simulator
	// awaited are the nodes that pods are on their way to.
	awaited  map[string]bool
	deadline time.Time
}

func (r *round) scale(ctx context.Context) error {
	p := r.newPlan()
	for _, pool := range r.pools {
		for pool.class != nil && r.count(pool, isStaying) < int(pool.Spec.Min) {
			if p.grow(pool, false) == nil {
				break
			}
		}
	}
	misfits := p.placeWaiting()
	p.explainAddons(misfits)
	p.trim()
	p.replace()
	return errors.Join(p.shrink(ctx), r.explain(ctx, misfits))
}

func (p *plan) late() bool { return time.Now().After(p.deadline) }

// newPlan puts the present and the expected nodes on a board. Those that are being drained come last, so that a pod waits
// for one only if nothing else will do.
func (r *round) newPlan() *plan {
	p := &plan{round: r, board: &fit.Simulator{Volumes: r.seen.volumes}, awaited: map[string]bool{}, deadline: time.Now().Add(planTimeout)}
	for _, node := range r.seen.nodes {
		if !isOfAPool(node) && whyNotReady(node) == "" && !node.Spec.Unschedulable {
			p.board.Sites = append(p.board.Sites, &fit.NodeInfo{Node: node, Pods: r.seen.podsOn(node.Name)})
		}
	}
	var draining []*fit.NodeInfo
	for _, m := range r.machines {
		pool, node := r.poolOf(m), r.seen.node(m.Name)
		switch {
		case m.MarkedForDeletion || pool == nil:
		case pool.class != nil && isComing(m):
			p.board.Sites = append(p.board.Sites, p.expect(pool, m.Name))
		case node == nil:
		case m.Phase == v1alpha1.ClaimDraining:
			node = node.DeepCopy()
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeUnschedulable })
			draining = append(draining, &fit.NodeInfo{Node: node, Pods: r.seen.podsOn(m.Name)})
		case m.Phase == v1alpha1.ClaimReady && !node.Spec.Unschedulable:
			if pool.class != nil && m.SpecHash == r.shapeOf(pool) && !r.passed(m.Since.Add(settling)) {
				expected := r.template(pool, m.Name)
				node = node.DeepCopy()
				node.Spec.Taints, node.Status.Allocatable = expected.Spec.Taints, expected.Status.Allocatable
			}
			p.board.Sites = append(p.board.Sites, &fit.NodeInfo{Node: node, Pods: r.seen.podsOn(m.Name)})
		}
	}
	p.board.Sites = append(p.board.Sites, draining...)
	return p
}

// expect returns a pool's next node, with the pods that the DaemonSets would give it.
func (p *plan) expect(pool *pool, name string) *fit.NodeInfo {
	site := &fit.NodeInfo{Node: p.template(pool, name)}
	for _, daemons := range p.seen.daemons {
		pod := &corev1.Pod{ObjectMeta: daemons.Spec.Template.ObjectMeta, Spec: daemons.Spec.Template.Spec}
		pod.Namespace = daemons.Namespace
		if fit.Welcome(pod, site.Node) {
			site.Pods = append(site.Pods, pod)
		}
	}
	return site
}

// grow asks for a machine, and returns nil if the pool can have no more now. A pool may be one over its max while another
// machine makes way.
func (p *plan) grow(pool *pool, successor bool) *state.Machine {
	limit := pool.max()
	if successor || p.count(pool, func(m *state.Machine) bool { return m.MarkedForDeletion && m.Phase == v1alpha1.ClaimDraining }) > 0 {
		limit++
	}
	if p.count(pool, exists) >= limit || (!successor && p.count(pool, isStaying) >= pool.max()) {
		return nil
	}
	m := p.create(pool)
	if m != nil {
		p.board.Sites = append(p.board.Sites, p.expect(pool, m.Name))
	}
	return m
}

// placeWaiting finds, or asks for, a node for each of the tenant's pods that has none. It returns why, for
// those that no pool could ever take.
func (p *plan) placeWaiting() map[*corev1.Pod]string {
	waiting := slices.DeleteFunc(p.seen.podsOn(""), func(pod *corev1.Pod) bool {
		return !p.seen.isTenants(pod) || pod.DeletionTimestamp != nil || len(pod.Spec.SchedulingGates) > 0
	})
	slices.SortStableFunc(waiting, func(a, b *corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	misfits, fitting := map[*corev1.Pod]string{}, map[types.UID]time.Time{}
	for _, pod := range waiting[:min(len(waiting), maxWaiting)] {
		since, known := p.fitting[pod.UID]
		switch {
		case known && p.passed(since.Add(refusedFor)) && !p.passed(since.Add(hopeFor)):
			fitting[pod.UID], misfits[pod] = since, "the scheduler refuses this pod a node that it seems to fit: see its FailedScheduling Event"
			continue
		case p.late():
			continue
		case !known || p.passed(since.Add(hopeFor)):
			since = p.now
		}
		site := p.board.Place(pod)
		if site == nil && isUnschedulable(pod) {
			if why := p.growFor(pod); why != "" {
				misfits[pod] = "no new node would take this pod: " + why
			}
			site = p.board.Place(pod)
		}
		if site == nil {
			continue
		}
		p.awaited[site.Node.Name] = true
		if slices.ContainsFunc(p.machines, func(m *state.Machine) bool { return m.Name == site.Node.Name && m.Phase == v1alpha1.ClaimReady }) {
			fitting[pod.UID] = since
		}
	}
	p.fitting = fitting
	return misfits
}

// explainAddons adds the add-ons that the tenant's pods have to do without, as when every pool has a taint.
func (p *plan) explainAddons(misfits map[*corev1.Pod]string) {
	if !slices.ContainsFunc(p.seen.pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && p.seen.isTenants(pod) }) {
		return
	}
	for _, pod := range p.seen.podsOn("") {
		if !p.late() && p.seen.baseline[ownerOf(pod)] && isUnschedulable(pod) && p.board.Clone().Place(pod) == nil {
			misfits[pod] = "no node takes this add-on, and add-ons bring none: give the cluster a NodePool with no taints and a min of 1"
		}
	}
}

func (p *plan) growFor(pod *corev1.Pod) (whyNever string) {
	var (
		refusals []string
		fitting  []*pool
	)
	for _, pool := range p.pools {
		if pool.class == nil {
			continue
		}
		if why := p.board.Refusal(pod, p.expect(pool, "new")); why != "" {
			refusals = append(refusals, fmt.Sprintf("for the NodePool %s, %s", pool.Name, why))
			continue
		}
		fitting = append(fitting, pool)
		if p.grow(pool, false) != nil {
			return ""
		}
	}
	for _, pool := range fitting {
		pool.short = pool.short || p.count(pool, isStaying) >= pool.max()
	}
	if len(fitting) > 0 {
		return ""
	}
	return strings.Join(refusals[:min(len(refusals), 4)], "; ")
}

// explain writes an Event on each pod, once.
func (r *round) explain(ctx context.Context, misfits map[*corev1.Pod]string) (err error) {
	told, written := map[types.UID]string{}, 0
	for pod, why := range misfits {
		if r.told[pod.UID] != why && written == maxEvents {
			r.wakeAt(r.now.Add(time.Second))
			continue
		}
		told[pod.UID] = why
		if r.told[pod.UID] == why {
			continue
		}
		written++
		now := metav1.NewTime(r.now)
		_, failure := r.link.scaler.Events(pod.Namespace).Create(ctx, &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", pod.UID, r.now.UnixNano())},
			InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
			Type:           corev1.EventTypeWarning, Reason: reasonNoPoolFits, Message: why,
			Source: corev1.EventSource{Component: keeperlink.ScalerUser}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
		}, metav1.CreateOptions{})
		err = cmp.Or(err, failure)
	}
	r.told = told
	return err
}
