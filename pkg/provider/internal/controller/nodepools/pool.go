package nodepools

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/machines"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const (
	defaultMaxPods = 110
	// evictionThresholdMB is the free memory at which a kubelet evicts pods. It does not start with less.
	evictionThresholdMB = 100
)

// pool is a NodePool in one reconciliation.
type pool struct {
	*v1alpha1.NodePool
	*poolHistory
	machines []*machine

	// admitErr says why the pool cannot create machines. If it is set, the fields from class to specHash are zero.
	admitErr error
	class    *machines.Class
	zone     string
	// labels are those that the cloud controller gives the pool's Nodes.
	labels map[string]string
	// nodeConfig is the configuration of a new machine, apart from its name and its token.
	nodeConfig join.Node
	// specHash is a digest of the settings that can be changed only by replacing a node.
	specHash string

	// createErr says why a machine that the pool needs could not be recorded.
	createErr error
	// atMaximum is true if pods wait for more machines than spec.max allows.
	atMaximum bool
}

// poolHistory is what a worker remembers of a pool between reconciliations.
type poolHistory struct {
	firstSeen time.Time
	// failures counts the failed attempts to get a machine.
	failures int
	failedAt time.Time
	// failure is the last attempt's message. It is cleared when a machine joins.
	failure string
	// allocatable is the status.allocatable of a real Node, and allocatableFor is the spec hash of that Node's machine.
	allocatable    corev1.ResourceList
	allocatableFor string
}

func (p *pool) min() int                            { return int(p.Spec.Min) }
func (p *pool) max() int                            { return int(ptr.Deref(p.Spec.Max, 0)) }
func (p *pool) count(match func(*machine) bool) int { return len(filter(p.machines, match)) }
func (p *pool) has(match func(*machine) bool) bool  { return slices.ContainsFunc(p.machines, match) }
func (p *pool) isClassFull() bool                   { return errors.Is(p.createErr, machines.ErrClassFull) }

// isDeleting reports whether the NodePool has a deletion timestamp. p may be nil.
func (p *pool) isDeleting() bool { return p != nil && p.DeletionTimestamp != nil }

// wasReady reports whether the pool was Ready with this spec, which means that it has been scaled for the cluster's
// pods.
func (p *pool) wasReady() bool {
	ready := meta.FindStatusCondition(p.Status.Conditions, v1alpha1.ConditionReady)
	return ready != nil && ready.ObservedGeneration == p.Generation && ready.Status == metav1.ConditionTrue
}

// admitPools sets each pool's admitErr, and the scope's admittedPools.
func admitPools(ctx context.Context, s *scope) (err error) {
	for _, p := range s.pools {
		if p.admitErr = admitPool(ctx, s, p); reconcile.NeedsRetry(p.admitErr) {
			err = errors.Join(err, p.admitErr)
		}
	}
	s.admittedPools = filter(s.pools, func(p *pool) bool { return p.admitErr == nil })
	slices.SortStableFunc(s.admittedPools, func(a, b *pool) int {
		return a.class.Capacity.Memory().Cmp(*b.class.Capacity.Memory())
	})
	return err
}

// admitPool adds a pool's finalizer, checks its spec, and works out what its machines look like.
func admitPool(ctx context.Context, s *scope, p *pool) (err error) {
	if p.isDeleting() {
		return reconcile.Waiting(v1alpha1.ReasonDeleting, "draining its nodes and destroying its machines")
	}
	if err := objects.CheckOwner(p, p.Spec.ClusterName, s.Cluster); err != nil {
		return err
	}
	client := kube.NodePools.On(s.Workspace.Client)
	if p.NodePool, err = objects.Adopt(ctx, client, p.NodePool, s.Cluster, v1alpha1.MachinesFinalizer); err != nil {
		return err
	}

	class := s.classes[p.Spec.Class]
	if class == nil {
		return unknownClass(p.Spec.Class, s.config.Classes)
	}
	zone := cmp.Or(p.Spec.Zone, cmp.Or(class.Zones...))
	nodeLabels, labelsErr := labelsFor(p, class, zone)
	limits := s.config.Policies.Limits(s.key.LogicalCluster)
	err = cmp.Or(limits.CheckNodeClass(class.Name), checkSpec(p.Spec, class), labelsErr, s.NodeRouteErr)
	if err != nil {
		return err
	}
	if s.Record == nil || s.Record.Owner.UID != string(s.Cluster.UID) {
		return &reconcile.WaitingError{State: waitingForCluster(p)}
	}

	p.class, p.zone, p.labels = class, zone, nodeLabels
	p.nodeConfig = join.Node{
		Server: "https://" + s.Record.Nodes.Endpoint.String(), Version: s.Keeper.Served.Version,
		KubeProxy: s.Record.Nodes.KubeProxy, Pool: p.Name, Taints: p.Spec.Taints, Kubelet: p.Spec.Kubelet,
		Mirrors: class.Mirrors, PauseImage: class.PauseImage, Install: class.Install,
	}
	p.specHash = hashSpec(p, s.Record)
	return nil
}

func unknownClass(name string, known []Class) error {
	if len(known) == 0 {
		return reconcile.Stalled(v1alpha1.ReasonUnknownClass,
			"this installation has no node classes: ask its operator for --node-classes or --local-nodes")
	}
	var names []string
	for _, class := range known {
		names = append(names, class.Name)
	}
	return reconcile.Stalled(v1alpha1.ReasonUnknownClass,
		"spec.class %q is not in the catalog: choose from %s", name, strings.Join(names, ", "))
}

// checkSpec returns an error if a class cannot provide the node that a spec asks for.
func checkSpec(spec v1alpha1.NodePoolSpec, class *machines.Class) error {
	reservedMB, reservedMilliCPU := int64(spec.Kubelet.ReservedMemoryMB), int64(spec.Kubelet.ReservedMilliCPU)
	switch {
	case spec.Zone != "" && !slices.Contains(class.Zones, spec.Zone):
		return reconcile.Stalled(v1alpha1.ReasonUnknownClass, "spec.zone %q is not one of the class's: it has %s",
			spec.Zone, cmp.Or(strings.Join(class.Zones, ", "), "none"))
	case reservedMB > 0 && reservedMB+evictionThresholdMB >= class.Capacity.Memory().Value()>>20:
		return reconcile.Stalled(v1alpha1.ReasonInvalidSpec,
			"spec.kubelet.reservedMemoryMB leaves pods nothing of the class's %s", class.Memory)
	case reservedMilliCPU > 0 && reservedMilliCPU >= class.Capacity.Cpu().MilliValue():
		return reconcile.Stalled(v1alpha1.ReasonInvalidSpec,
			"spec.kubelet.reservedMilliCPU leaves pods nothing of the class's %s processors", class.CPU)
	}
	return nil
}

// labelsFor returns the labels of a pool's Nodes, or an error if spec.labels has one that Slipway sets.
func labelsFor(p *pool, class *machines.Class, zone string) (map[string]string, error) {
	all := map[string]string{
		v1alpha1.PoolLabel: p.Name, corev1.LabelInstanceTypeStable: class.Name,
		corev1.LabelTopologyZone: zone, corev1.LabelTopologyRegion: class.Region,
		corev1.LabelOSStable: "linux", corev1.LabelArchStable: class.Architecture,
	}
	maps.DeleteFunc(all, func(_, value string) bool { return value == "" })
	for _, key := range slices.Sorted(maps.Keys(p.Spec.Labels)) {
		if all[key] != "" || key == corev1.LabelHostname {
			return nil, reconcile.Stalled(v1alpha1.ReasonInvalidSpec,
				"Slipway sets the label %s: remove it from spec.labels", key)
		}
		all[key] = string(p.Spec.Labels[key])
	}
	return all, nil
}

// hashSpec returns a pool's specHash. A node with another hash is replaced, so a release that adds a field has to leave
// it out of the hash while it is not set.
func hashSpec(p *pool, record *state.Cluster) string {
	n, addons := p.nodeConfig, record.Nodes.Addons
	raw, _ := json.Marshal([]any{ //nolint:errchkjson // it holds only strings, booleans and numbers
		n.Server, n.Version, n.KubeProxy, append([]v1alpha1.Taint{}, n.Taints...), n.Kubelet, n.Mirrors, n.PauseImage,
		n.Install, p.labels, p.class.Capacity, addons.NetworkPolicy, addons.ServiceLB,
	})
	return fmt.Sprintf("%.8x", sha256.Sum256(raw))
}

// templateNode returns the Node that a new machine would become. A real Node has less allocatable than its class's
// capacity, so once one has been seen, its figures are used.
func (p *pool) templateNode(name string) *corev1.Node {
	node := &corev1.Node{}
	node.Name = name
	node.Labels = labels.Merge(p.labels, labels.Set{corev1.LabelHostname: name})
	for _, t := range p.Spec.Taints {
		taint := corev1.Taint{Key: t.Key, Value: string(t.Value), Effect: corev1.TaintEffect(t.Effect)}
		node.Spec.Taints = append(node.Spec.Taints, taint)
	}

	kubelet, capacity := p.Spec.Kubelet, p.class.Capacity
	milliCPU := capacity.Cpu().MilliValue() - int64(kubelet.ReservedMilliCPU)
	memory := capacity.Memory().Value() - int64(kubelet.ReservedMemoryMB)<<20
	maxPods := int64(cmp.Or(kubelet.MaxPods, defaultMaxPods))
	allocatable := corev1.ResourceList{corev1.ResourceEphemeralStorage: resource.MustParse("10Gi")}
	maps.Copy(allocatable, capacity.DeepCopy())
	allocatable[corev1.ResourceCPU] = *resource.NewMilliQuantity(milliCPU, resource.DecimalSI)
	allocatable[corev1.ResourceMemory] = *resource.NewQuantity(memory, resource.BinarySI)
	allocatable[corev1.ResourcePods] = *resource.NewQuantity(maxPods, resource.DecimalSI)
	if p.allocatableFor == p.specHash {
		maps.Copy(allocatable, p.allocatable)
	}
	node.Status.Allocatable = allocatable
	return node
}
