package nodepools

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/fit"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/workload"
)

const (
	// nodeStartupTime is how long a new node's taints and resources may still change, as its DaemonSets start.
	nodeStartupTime = time.Minute
	// scaleTimeout bounds the time that one run of the scaler takes. The pods that it has not placed by then wait for
	// the next run.
	scaleTimeout = 5 * time.Second
)

// scaler decides which machines come and go, by simulating where the cluster's pods would run. It sends the cluster no
// request. Its decisions are new machines and changes of phase, which the later phases carry out.
type scaler struct {
	scope     *scope
	cluster   *workload.State
	simulator *fit.Simulator
	// nominated names the nodes that pods are expected to move to.
	nominated map[string]bool
	// unfitPods holds the pending pods that no pool would help, each with the reason.
	unfitPods map[*corev1.Pod]error
	deadline  time.Time
}

// scale runs the scaler, and returns its unfitPods.
func scale(s *scope) map[*corev1.Pod]error {
	deadline := time.Now().Add(scaleTimeout)
	sc := &scaler{
		scope: s, cluster: s.observed, simulator: &fit.Simulator{Volumes: s.observed.Volumes, Deadline: deadline},
		nominated: map[string]bool{}, unfitPods: map[*corev1.Pod]error{}, deadline: deadline,
	}
	sc.addNodes()
	sc.scaleUpToMin()
	sc.scaleUpForPendingPods()
	sc.findUnfitAddons()
	sc.scaleDownToMax()
	sc.replaceOutdated()
	sc.scaleDownUnneeded()
	return sc.unfitPods
}

func (sc *scaler) timedOut() bool { return time.Now().After(sc.deadline) }

// addNodes gives the simulator the nodes that take pods, and the upcoming ones. Draining nodes come last, so that a pod
// is nominated to one only if nothing else fits it.
func (sc *scaler) addNodes() {
	for _, node := range sc.cluster.Nodes {
		takesPods := workload.CheckReady(node) == nil && !node.Spec.Unschedulable &&
			!sc.cluster.PodsUnknownOn(node.Name)
		if takesPods && !workload.IsPoolNode(node) {
			sc.simulator.Add(&fit.NodeInfo{Node: node, Pods: sc.cluster.PodsOn(node.Name)})
		}
	}
	var draining []*fit.NodeInfo
	for _, m := range sc.scope.machines {
		switch p, node := m.pool, m.node; {
		case m.MarkedForDeletion || p == nil:
		case p.class != nil && isProvisioning(m):
			sc.simulator.Add(sc.upcomingNode(p, m.Name))
		case node == nil || m.podsUnknown:
		case isDraining(m):
			node = new(*node)
			node.Spec.Taints = filter(node.Spec.Taints, func(t corev1.Taint) bool {
				return t.Key != corev1.TaintNodeUnschedulable
			})
			draining = append(draining, &fit.NodeInfo{Node: node, Pods: m.pods})
		case isReady(m) && !node.Spec.Unschedulable:
			if m.SpecHash == p.specHash && !sc.scope.elapsedOrRequeue(m.Since, nodeStartupTime) {
				template := p.templateNode(m.Name)
				node = new(*node)
				node.Spec.Taints, node.Status.Allocatable = template.Spec.Taints, template.Status.Allocatable
			}
			sc.simulator.Add(&fit.NodeInfo{Node: node, Pods: m.pods})
		}
	}
	sc.simulator.Add(draining...)
}

// upcomingNode returns a pool's next node, with the pods that the DaemonSets would give it.
func (sc *scaler) upcomingNode(p *pool, name string) *fit.NodeInfo {
	info := &fit.NodeInfo{Node: p.templateNode(name)}
	for _, pod := range sc.cluster.DaemonPods {
		if fit.CheckSelectorAndTaints(pod, info) == nil {
			info.Pods = append(info.Pods, pod)
		}
	}
	return info
}

// nominate places a pod in the simulation, and returns its node, or nil.
func (sc *scaler) nominate(pod *corev1.Pod) *corev1.Node {
	node := sc.simulator.Place(pod)
	if node != nil {
		sc.nominated[node.Name] = true
	}
	return node
}

// addMachine creates a machine, and adds its node to the simulation. It returns nil if the pool has limit machines
// already, or cannot create one now.
func (sc *scaler) addMachine(p *pool, limit int) *machine {
	if p.count(exists) >= limit {
		return nil
	}
	m := createMachine(sc.scope, p)
	if m != nil {
		sc.simulator.Add(sc.upcomingNode(p, m.Name))
	}
	return m
}
