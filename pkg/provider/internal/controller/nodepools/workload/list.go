package workload

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/fit"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/memsize"
)

// listTimeout leaves a reconciliation time for kcp when its cluster hangs.
const listTimeout = 45 * time.Second

var errNodesTooLarge = fmt.Errorf(
	"its pools' Nodes take over %d MiB: remove labels or taints from them", machineNodesBytes>>20)

// Query says what a cluster's pools have, so that List keeps only what has a bearing on them.
type Query struct {
	Machines []*state.Machine
	// Outdated names the machines that have to be replaced.
	Outdated sets.Set[string]
	// Templates has the Node that each pool's next machine would become.
	Templates []*corev1.Node
}

// List reads every object that the scaler depends on, and returns no State unless it has. If the cluster falls asleep
// meanwhile, it returns no error either: the keeper asks for a wake if there are pods that the scaler has not seen.
func (c *Client) List(ctx context.Context, query Query) (*State, error) {
	volumeChanges := c.unlistedVolumeChanges.Load()
	listCtx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	s, err := c.listAll(listCtx, query)
	if err == nil {
		c.unlistedVolumeChanges.Add(-volumeChanges)
		return s, nil
	}
	// The keeper's error is dropped, because the list's error says more.
	if asleep, _ := c.keepers.ReportScalerSync(ctx, c.id, 0); asleep {
		return nil, nil
	}
	return nil, err
}

// listAll reads each kind after those that decide what is kept of it. The claims come after the pods for another reason
// too: so that those that the pods name are there.
func (c *Client) listAll(ctx context.Context, query Query) (*State, error) {
	s, p := newState(), &pager{client: c.scaler.RESTClient()}
	readAddons(ctx, p, s)
	readNodes(ctx, p, s, query)
	readPods(ctx, p, s)
	readStorage(ctx, p, s, query.Machines)
	readDaemonSets(ctx, p, s, query.Templates)
	readDisruptionBudgets(ctx, p, s, query.Machines)
	return s, p.err
}

// readAddons reads the add-ons unstructured, because their hashes cover fields that no Go type here knows.
func readAddons(ctx context.Context, p *pager, s *State) {
	left := budget(addonsBytes)
	for _, path := range []string{"/apis/apps/v1/deployments", "/apis/apps/v1/statefulsets"} {
		each(ctx, p, path, &unstructured.UnstructuredList{}, func(addon *unstructured.Unstructured) error {
			ref := controllerRef{addon.GetKind(), addon.GetNamespace(), addon.GetName()}
			if baseline.IsUnedited(addon) && left.take(len(ref.kind+ref.namespace+ref.name)+bytesPerEntry) {
				s.addons.Insert(ref)
			}
			return nil
		})
	}
}

func readNodes(ctx context.Context, p *pager, s *State, query Query) {
	machines := sets.New[string]()
	for _, m := range query.Machines {
		machines.Insert(m.Name)
		switch {
		case m.Phase == v1alpha1.ClaimDraining:
			s.scheduled.track(m.Name, weightOfDraining)
		case query.Outdated.Has(m.Name):
			s.scheduled.track(m.Name, weightOfOutdated)
		default:
			s.scheduled.track(m.Name, weightOfMachine)
		}
	}

	machinesLeft, staleLeft, othersLeft := budget(machineNodesBytes), budget(staleNodesBytes), budget(otherNodesBytes)
	each(ctx, p, "/api/v1/nodes", &corev1.NodeList{}, func(node *corev1.Node) error {
		left, trim, isMachine := &othersLeft, trimNode, machines.Has(node.Name)
		switch {
		case isMachine && IsUninitialized(node):
			left, trim = &machinesLeft, copyForUpdate
		case isMachine:
			left = &machinesLeft
		case IsPoolNode(node):
			left = &staleLeft
		case node.Spec.Unschedulable || CheckReady(node) != nil:
			return nil //nolint:nilerr // no pod can move to such a node
		}
		if *left == 0 && !isMachine {
			return nil
		}
		node = trim(node)
		switch {
		case left.take(memsize.Of(node) + bytesPerNode):
			s.Nodes, s.nodesByName[node.Name] = append(s.Nodes, node), node
			s.scheduled.track(node.Name, weightOfOther)
		case isMachine:
			return errNodesTooLarge // or the machine would seem to have lost its Node
		default:
			*left = 0 // so that the rest are not measured
		}
		return nil
	})
}

func readPods(ctx context.Context, p *pager, s *State) {
	tenants, addons := &pendingPods{left: pendingPodsBytes}, &pendingPods{left: pendingAddonsBytes}
	each(ctx, p, "/api/v1/pods", &corev1.PodList{}, func(pod *corev1.Pod) error {
		switch {
		case pod.Spec.NodeName != "":
			s.HasScheduledTenantPods = s.HasScheduledTenantPods || s.IsTenantPod(pod)
			s.scheduled.add(pod)
		case s.IsAddon(pod):
			addons.add(pod)
		case s.IsTenantPod(pod) && pod.DeletionTimestamp == nil && len(pod.Spec.SchedulingGates) == 0:
			tenants.add(pod)
		}
		return nil
	})
	s.PendingPods, s.PendingAddons = tenants.pods, addons.pods
	s.revision, _ = strconv.ParseInt(p.resourceVersion, 10, 64) // the apiserver has formatted it
}

func readDaemonSets(ctx context.Context, p *pager, s *State, templates []*corev1.Node) {
	left := budget(daemonPodsBytes)
	each(ctx, p, "/apis/apps/v1/daemonsets", &appsv1.DaemonSetList{}, func(daemonSet *appsv1.DaemonSet) error {
		pod := &corev1.Pod{Spec: daemonSet.Spec.Template.Spec}
		pod.Namespace, pod.Labels = daemonSet.Namespace, daemonSet.Spec.Template.Labels
		runsOn := func(node *corev1.Node) bool {
			return fit.CheckSelectorAndTaints(pod, &fit.NodeInfo{Node: node}) == nil
		}
		if slices.ContainsFunc(templates, runsOn) {
			if kept := trimPod(pod); left.take(sizeOfPod(kept)) {
				s.DaemonPods = append(s.DaemonPods, kept)
			}
		}
		return nil
	})
}

// readDisruptionBudgets keeps none of them. It notes which of the machines' pods they keep from being evicted.
func readDisruptionBudgets(ctx context.Context, p *pager, s *State, machines []*state.Machine) {
	unblocked := map[string][]*corev1.Pod{}
	for _, m := range machines {
		for _, pod := range s.PodsOn(m.Name) {
			if s.IsTenantPod(pod) {
				unblocked[pod.Namespace] = append(unblocked[pod.Namespace], pod)
			}
		}
	}
	const path = "/apis/policy/v1/poddisruptionbudgets"
	each(ctx, p, path, &policyv1.PodDisruptionBudgetList{}, func(pdb *policyv1.PodDisruptionBudget) error {
		pods := unblocked[pdb.Namespace]
		if len(pods) == 0 || pdb.Status.DisruptionsAllowed > 0 {
			return nil
		}
		// An invalid selector selects nothing.
		if selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector); err == nil {
			unblocked[pdb.Namespace] = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
				selected := selector.Matches(labels.Set(pod.Labels))
				if selected {
					s.blocked.Insert(pod)
				}
				return selected
			})
		}
		return nil
	})
}
