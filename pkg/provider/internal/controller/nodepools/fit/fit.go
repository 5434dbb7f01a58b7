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
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// NodeInfo is a node, and the pods that it has or is meant to get.
type NodeInfo struct {
	Node *corev1.Node
	// Pods may only be appended to.
	Pods []*corev1.Pod

	// used sums the requests of the first counted of Pods. It is replaced and never changed, so clones share it.
	used    corev1.ResourceList
	counted int
}

// countRequests brings used up to date. It leaves out the resources that the node does not have.
func (n *NodeInfo) countRequests() {
	if n.counted == len(n.Pods) {
		return
	}
	used := corev1.ResourceList{}
	maps.Copy(used, n.used)
	for _, pod := range n.Pods[n.counted:] {
		for name, requested := range requestsOf(pod) {
			if _, has := n.Node.Status.Allocatable[name]; has {
				sum := used[name].DeepCopy()
				sum.Add(requested)
				used[name] = sum
			}
		}
	}
	n.used, n.counted = used, len(n.Pods)
}

var errOutOfTime = errors.New("the scaler has run out of time to check the pod")

// Simulator places pods on nodes.
type Simulator struct {
	// Nodes has the preferred nodes first.
	Nodes   []*NodeInfo
	Volumes Volumes
	// Deadline, unless it is zero, is the time from which no pod fits. One pod's affinities can take minutes to check.
	Deadline time.Time
}

// Clone returns a Simulator that can be changed on its own.
func (s *Simulator) Clone() *Simulator {
	clone := &Simulator{Volumes: s.Volumes, Deadline: s.Deadline}
	for _, n := range s.Nodes {
		n.countRequests()
		clone.Add(&NodeInfo{n.Node, slices.Clip(n.Pods), n.used, n.counted})
	}
	return clone
}

func (s *Simulator) isOutOfTime() bool { return !s.Deadline.IsZero() && time.Now().After(s.Deadline) }

// Add adds nodes, as the least preferred.
func (s *Simulator) Add(nodes ...*NodeInfo) { s.Nodes = append(s.Nodes, nodes...) }

// Remove removes a node, with its pods.
func (s *Simulator) Remove(name string) {
	s.Nodes = slices.DeleteFunc(s.Nodes, func(n *NodeInfo) bool { return n.Node.Name == name })
}

// Place puts a pod on the first node that it fits, and returns that node, or nil.
func (s *Simulator) Place(pod *corev1.Pod) *corev1.Node {
	for _, n := range s.Nodes {
		if !s.isOutOfTime() && s.Check(pod, n) == nil {
			n.Pods = append(n.Pods, pod)
			return n.Node
		}
	}
	return nil
}

// Check returns why a pod does not fit a node, or nil. The node need not be among the Nodes. In the error's text, "its
// nodes" are those of a pool.
func (s *Simulator) Check(pod *corev1.Pod, n *NodeInfo) error {
	var err error
	for _, check := range []func(*corev1.Pod, *NodeInfo) error{
		CheckSelectorAndTaints, checkResources, checkHostPorts, s.checkVolumes,
		s.checkAntiAffinity, s.checkAffinity, s.checkTopologySpread,
	} {
		if err = check(pod, n); err != nil {
			break
		}
	}
	if s.isOutOfTime() { // the checks may have been cut short
		return errOutOfTime
	}
	return err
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
	selected, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node) // an invalid selector selects nothing
	return selected
}

// requestsOf returns a pod's total requests, which must not be changed. It allocates nothing for a pod that has only
// one container.
func requestsOf(pod *corev1.Pod) corev1.ResourceList {
	spec := &pod.Spec
	if len(spec.Containers) == 1 && len(spec.InitContainers) == 0 && spec.Overhead == nil && spec.Resources == nil {
		return spec.Containers[0].Resources.Requests
	}
	return resource.PodRequests(pod, resource.PodResourcesOptions{})
}

func checkResources(pod *corev1.Pod, n *NodeInfo) error {
	allocatable, requests := n.Node.Status.Allocatable, requestsOf(pod)
	if int64(len(n.Pods)) >= allocatable.Pods().Value() {
		return errors.New("a node takes no more pods")
	}
	n.countRequests()
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		free, requested := allocatable[name].DeepCopy(), requests[name]
		free.Sub(n.used[name])
		if !requested.IsZero() && requested.Cmp(free) > 0 {
			return fmt.Errorf("the pod requests %s of %s, and a node has %s", requested.String(), name, free.String())
		}
	}
	return nil
}

func checkHostPorts(pod *corev1.Pod, n *NodeInfo) error {
	type portKey struct {
		protocol corev1.Protocol
		port     int32
	}
	var wanted map[portKey][]string
	for _, port := range HostPorts(pod) {
		if wanted == nil {
			wanted = map[portKey][]string{}
		}
		key := portKey{port.Protocol, port.HostPort}
		wanted[key] = append(wanted[key], port.HostIP)
	}
	if wanted == nil {
		return nil
	}
	isAnyIP := func(ip string) bool { return ip == "" || ip == "0.0.0.0" }
	for _, other := range n.Pods {
		for _, taken := range HostPorts(other) {
			overlaps := func(ip string) bool { return ip == taken.HostIP || isAnyIP(ip) || isAnyIP(taken.HostIP) }
			if slices.ContainsFunc(wanted[portKey{taken.Protocol, taken.HostPort}], overlaps) {
				return fmt.Errorf("the host port %d is taken on each node", taken.HostPort)
			}
		}
	}
	return nil
}

// HostPorts returns the ports that a pod takes on its node.
func HostPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	for i := range pod.Spec.Containers {
		for _, port := range pod.Spec.Containers[i].Ports {
			if port.HostPort != 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}
