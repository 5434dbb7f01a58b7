// Package fit simulates where pods could run, on nodes that exist and on nodes that do not yet.
//
// It implements the scheduler's filter plugins (predicates) for requests, selectors, taints, host ports, volumes' node
// affinity, required pod affinity and topology spread. It ignores dynamic resource allocation, and limits on volumes.
package fit

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// NodeInfo is a node, and the pods that it has or is meant to get.
type NodeInfo struct {
	Node *corev1.Node
	Pods []*corev1.Pod
}

// Simulator places pods on nodes.
type Simulator struct {
	// Nodes has the preferred nodes first.
	Nodes   []*NodeInfo
	Volumes Volumes

	// requests caches each pod's total requests.
	requests map[*corev1.Pod]corev1.ResourceList
}

// Clone returns a Simulator that can be changed on its own.
func (s *Simulator) Clone() *Simulator {
	clone := &Simulator{Volumes: s.Volumes, requests: s.requests}
	for _, n := range s.Nodes {
		clone.Add(&NodeInfo{n.Node, slices.Clone(n.Pods)})
	}
	return clone
}

// Add adds nodes, as the least preferred.
func (s *Simulator) Add(nodes ...*NodeInfo) { s.Nodes = append(s.Nodes, nodes...) }

// Remove removes a node, with its pods.
func (s *Simulator) Remove(name string) {
	s.Nodes = slices.DeleteFunc(s.Nodes, func(n *NodeInfo) bool { return n.Node.Name == name })
}

// Place puts a pod on the first node that it fits, and returns that node, or nil.
func (s *Simulator) Place(pod *corev1.Pod) *corev1.Node {
	for _, n := range s.Nodes {
		if s.Check(pod, n) == nil {
			n.Pods = append(n.Pods, pod)
			return n.Node
		}
	}
	return nil
}

// Check returns why a pod does not fit a node, or nil. The node need not be among the Nodes. In the error's text, "its
// nodes" are those of a pool.
func (s *Simulator) Check(pod *corev1.Pod, n *NodeInfo) error {
	for _, check := range []func(*corev1.Pod, *NodeInfo) error{
		CheckSelectorAndTaints, s.checkResources, checkHostPorts, s.Volumes.check,
		s.checkAntiAffinity, s.checkAffinity, s.checkTopologySpread,
	} {
		if err := check(pod, n); err != nil {
			return err
		}
	}
	return nil
}

// CheckSelectorAndTaints is the part of Check that decides where a DaemonSet has pods.
func CheckSelectorAndTaints(pod *corev1.Pod, n *NodeInfo) error {
	if !selectsNode(pod, n.Node) {
		return errors.New("its nodes do not have the labels that the pod selects")
	}
	forbids := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	taint, found := scheduling.FindMatchingUntoleratedTaint(
		klog.Background(), n.Node.Spec.Taints, pod.Spec.Tolerations, forbids, true)
	if found {
		return errors.New("the pod does not tolerate the taint " + taint.ToString())
	}
	return nil
}

func selectsNode(pod *corev1.Pod, node *corev1.Node) bool {
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node) // an invalid selector selects nothing
	return matches
}

func (s *Simulator) requestsOf(pod *corev1.Pod) corev1.ResourceList {
	if s.requests == nil {
		s.requests = map[*corev1.Pod]corev1.ResourceList{}
	}
	if s.requests[pod] == nil {
		s.requests[pod] = resource.PodRequests(pod, resource.PodResourcesOptions{})
	}
	return s.requests[pod]
}

func (s *Simulator) checkResources(pod *corev1.Pod, n *NodeInfo) error {
	allocatable, requests := n.Node.Status.Allocatable, s.requestsOf(pod)
	if int64(len(n.Pods)) >= allocatable.Pods().Value() {
		return errors.New("a node takes no more pods")
	}
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		free, requested := allocatable[name].DeepCopy(), requests[name]
		for _, other := range n.Pods {
			free.Sub(s.requestsOf(other)[name])
		}
		if !requested.IsZero() && requested.Cmp(free) > 0 {
			return fmt.Errorf("the pod requests %s of %s, and a node has %s", requested.String(), name, free.String())
		}
	}
	return nil
}

func checkHostPorts(pod *corev1.Pod, n *NodeInfo) error {
	isAnyIP := func(ip string) bool { return ip == "" || ip == "0.0.0.0" }
	for _, port := range hostPorts(pod) {
		for _, taken := range hostPorts(n.Pods...) {
			sameIP := taken.HostIP == port.HostIP || isAnyIP(taken.HostIP) || isAnyIP(port.HostIP)
			if sameIP && taken.HostPort == port.HostPort && taken.Protocol == port.Protocol {
				return fmt.Errorf("the host port %d is taken on each node", port.HostPort)
			}
		}
	}
	return nil
}

func hostPorts(pods ...*corev1.Pod) (ports []corev1.ContainerPort) {
	for _, pod := range pods {
		for i := range pod.Spec.Containers {
			for _, port := range pod.Spec.Containers[i].Ports {
				if port.HostPort != 0 {
					ports = append(ports, port)
				}
			}
		}
	}
	return ports
}
