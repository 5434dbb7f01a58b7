// Package fit says where pods could run, on nodes that exist and on nodes that do not yet.
//
// It knows the scheduler's rules for requests, selectors, taints, host ports, volumes' affinity, and required
// affinity and spread among pods. It does not know of dynamic resource allocation, or of limits on volumes.
package fit

import (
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

// Simulator is the sites that take pods, the preferred ones first.
type Simulator struct {
	Sites   []*NodeInfo
	Volumes Volumes

	requests map[*corev1.Pod]corev1.ResourceList
}

// Clone returns a Board that can be changed on its own.
func (b *Simulator) Clone() *Simulator {
	clone := &Simulator{Volumes: b.Volumes, requests: b.requests}
	for _, s := range b.Sites {
		clone.Sites = append(clone.Sites, &NodeInfo{s.Node, slices.Clone(s.Pods)})
	}
	return clone
}

// Site returns nil for a node that is not on the board.
func (b *Simulator) Site(name string) *NodeInfo {
	if i := slices.IndexFunc(b.Sites, func(s *NodeInfo) bool { return s.Node.Name == name }); i >= 0 {
		return b.Sites[i]
	}
	return nil
}

// Remove takes a node off the board, with its pods.
func (b *Simulator) Remove(name string) {
	b.Sites = slices.DeleteFunc(b.Sites, func(s *NodeInfo) bool { return s.Node.Name == name })
}

// Place puts a pod on the first site that takes it, and returns that, or nil.
func (b *Simulator) Place(pod *corev1.Pod) *NodeInfo {
	for _, s := range b.Sites {
		if b.Refusal(pod, s) == "" {
			s.Pods = append(s.Pods, pod)
			return s
		}
	}
	return nil
}

// Refusal says why a site, which need not be on the board, cannot take a pod. It is "" if it can.
func (b *Simulator) Refusal(pod *corev1.Pod, s *NodeInfo) string {
	for _, rule := range []func(*corev1.Pod, *NodeInfo) string{unwelcome, b.room, portsTaken, b.Volumes.refusal, b.neighbours, b.skew} {
		if why := rule(pod, s); why != "" {
			return why
		}
	}
	return ""
}

// Welcome reports whether a pod selects a node, and tolerates it.
func Welcome(pod *corev1.Pod, node *corev1.Node) bool {
	return unwelcome(pod, &NodeInfo{Node: node}) == ""
}

func selects(pod *corev1.Pod, node *corev1.Node) bool {
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node) // what cannot be read selects nothing
	return matches
}

func unwelcome(pod *corev1.Pod, s *NodeInfo) string {
	if !selects(pod, s.Node) {
		return "its nodes do not have the labels that the pod selects"
	}
	forbids := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	if taint, found := scheduling.FindMatchingUntoleratedTaint(klog.Background(), s.Node.Spec.Taints, pod.Spec.Tolerations, forbids, true); found {
		return "the pod does not tolerate the taint " + taint.ToString()
	}
	return ""
}

func (b *Simulator) requestsOf(pod *corev1.Pod) corev1.ResourceList {
	if b.requests == nil {
		b.requests = map[*corev1.Pod]corev1.ResourceList{}
	}
	if b.requests[pod] == nil {
		b.requests[pod] = resource.PodRequests(pod, resource.PodResourcesOptions{})
	}
	return b.requests[pod]
}

func (b *Simulator) room(pod *corev1.Pod, s *NodeInfo) string {
	allocatable, asked := s.Node.Status.Allocatable, b.requestsOf(pod)
	if int64(len(s.Pods)) >= allocatable.Pods().Value() {
		return "a node takes no more pods"
	}
	for _, name := range slices.Sorted(maps.Keys(asked)) {
		free, wanted := allocatable[name].DeepCopy(), asked[name]
		for _, other := range s.Pods {
			free.Sub(b.requestsOf(other)[name])
		}
		if !wanted.IsZero() && wanted.Cmp(free) > 0 {
			return fmt.Sprintf("the pod requests %s of %s, and a node has %s", wanted.String(), name, free.String())
		}
	}
	return ""
}

func hostPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	for i := range pod.Spec.Containers {
		for _, port := range pod.Spec.Containers[i].Ports {
			if port.HostPort != 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

func portsTaken(pod *corev1.Pod, s *NodeInfo) string {
	everywhere := func(ip string) bool { return ip == "" || ip == "0.0.0.0" }
	for _, port := range hostPorts(pod) {
		for _, other := range s.Pods {
			if slices.ContainsFunc(hostPorts(other), func(taken corev1.ContainerPort) bool {
				return taken.HostPort == port.HostPort && taken.Protocol == port.Protocol && (taken.HostIP == port.HostIP || everywhere(taken.HostIP) || everywhere(port.HostIP))
			}) {
				return fmt.Sprintf("the host port %d is taken on each node", port.HostPort)
			}
		}
	}
	return ""
}
