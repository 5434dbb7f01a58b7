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

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const defaultMaxPods = 110

// pool is a NodePool in one round.
type pool struct {
	*v1alpha1.NodePool
	*memory
	// class is nil, and stalled says why, for a pool that can have no new machine.
	class   *Class
	stalled conditions.State
	zone    string

	// short is true if pods wait for more than max, and full if the class has no room.
	short, full bool
	hostErr     error
	// limit names the Policy that has no room, if one has none.
	limit string
}

func (p *pool) max() int { return int(*cmp.Or(p.Spec.Max, new(int32))) }

// looked reports whether the cluster's pods have been seen with this spec.
func (p *pool) looked() bool {
	ready := meta.FindStatusCondition(p.Status.Conditions, v1alpha1.ConditionReady)
	return ready != nil && ready.ObservedGeneration == p.Generation && ready.Status == metav1.ConditionTrue
}

func (r *round) poolOf(m *state.Machine) *pool {
	if i := slices.IndexFunc(r.pools, func(p *pool) bool { return string(p.UID) == m.PoolUID }); i >= 0 {
		return r.pools[i]
	}
	return nil
}

// count returns how many of a pool's machines match.
func (r *round) count(p *pool, willDo func(*state.Machine) bool) (n int) {
	for _, m := range r.machines {
		if m.PoolUID == string(p.UID) && willDo(m) {
			n++
		}
	}
	return n
}

// readPools admits the NodePools, and sorts them with the smallest class first: a pod gets a machine of the first pool that
// fits it.
func (r *round) readPools(ctx context.Context) (err error) {
	maps.DeleteFunc(r.memories, func(uid types.UID, _ *memory) bool {
		return !slices.ContainsFunc(r.Pools, func(p *v1alpha1.NodePool) bool { return p.UID == uid })
	})
	for _, object := range r.Pools {
		r.memories[object.UID] = cmp.Or(r.memories[object.UID], &memory{firstRead: r.now})
		p := &pool{NodePool: object, memory: r.memories[object.UID]}
		r.pools, err = append(r.pools, p), errors.Join(err, r.admit(ctx, p))
	}
	size := func(p *pool) int64 {
		if p.class == nil {
			return 0
		}
		return p.class.Capacity.Memory().Value()
	}
	slices.SortFunc(r.pools, func(a, b *pool) int { return cmp.Or(cmp.Compare(size(a), size(b)), cmp.Compare(a.Name, b.Name)) })
	return err
}

// admit gives a pool its class, unless something stands in the way.
func (r *round) admit(ctx context.Context, p *pool) (err error) {
	if p.DeletionTimestamp != nil {
		p.stalled = conditions.State{Reason: v1alpha1.ReasonDeleting, Message: "draining its nodes and destroying its machines"}
		return nil
	}
	if p.stalled = reconcile.StateOf(objects.CheckOwner(p, p.Spec.ClusterName, r.Cluster)); p.stalled.Reason != "" {
		return nil
	}
	if p.NodePool, err = objects.Adopt(ctx, kube.NodePools.On(r.Workspace.Client), p.NodePool, r.Cluster, v1alpha1.MachinesFinalizer); err != nil {
		return err
	}
	var names []string
	for _, class := range r.config.Classes {
		names = append(names, class.Name)
	}
	forbidden := r.config.Policies.Limits(r.key.LogicalCluster).CheckNodeClass(p.Spec.Class)
	switch class := r.class(p.Spec.Class); {
	case len(names) == 0:
		p.stalled = conditions.State{Reason: v1alpha1.ReasonUnknownClass, Message: "this installation has no node classes: ask its operator for --node-classes or --local-nodes"}
	case class == nil:
		p.stalled = conditions.State{Reason: v1alpha1.ReasonUnknownClass, Message: fmt.Sprintf("spec.class %q is not in the catalogue: choose from %s", p.Spec.Class, strings.Join(names, ", "))}
	case forbidden != nil:
		p.stalled = reconcile.StateOf(forbidden)
	case p.Spec.Zone != "" && !slices.Contains(class.Zones, p.Spec.Zone):
		p.stalled = conditions.State{Reason: v1alpha1.ReasonUnknownClass, Message: fmt.Sprintf("spec.zone %q is not one of the class's: it has %s", p.Spec.Zone, cmp.Or(strings.Join(class.Zones, ", "), "none"))}
	case impossible(p.Spec, class) != "":
		p.stalled = conditions.State{Reason: v1alpha1.ReasonInvalidSpec, Message: impossible(p.Spec, class)}
	case r.NoRoute != nil:
		p.stalled = reconcile.StateOf(r.NoRoute)
	case r.Record == nil || r.Record.Owner.UID != string(r.Cluster.UID):
		p.stalled = notYet(p.Spec.ClusterName)
	default:
		p.class, p.zone = class, p.Spec.Zone
		if p.zone == "" && len(class.Zones) > 0 {
			p.zone = class.Zones[0]
		}
	}
	return nil
}

// evictionMB is the free memory at which a kubelet evicts pods. It does not start with less.
const evictionMB = 100

// impossible says why no node of a class could be as a spec asks, if none could.
func impossible(spec v1alpha1.NodePoolSpec, class *Class) string {
	if k := spec.Kubelet; k.ReservedMemoryMB > 0 && int64(k.ReservedMemoryMB)+evictionMB >= class.Capacity.Memory().Value()>>20 {
		return fmt.Sprintf("spec.kubelet.reservedMemoryMB leaves pods nothing of the class's %s", class.Memory)
	} else if k.ReservedMilliCPU > 0 && int64(k.ReservedMilliCPU) >= class.Capacity.Cpu().MilliValue() {
		return fmt.Sprintf("spec.kubelet.reservedMilliCPU leaves pods nothing of the class's %s processors", class.CPU)
	}
	for _, key := range []string{v1alpha1.PoolLabel, corev1.LabelHostname, corev1.LabelInstanceTypeStable, corev1.LabelOSStable, corev1.LabelArchStable, corev1.LabelTopologyZone, corev1.LabelTopologyRegion} {
		_, set := spec.Labels[key]
		if free := (key == corev1.LabelTopologyZone && len(class.Zones) == 0) || (key == corev1.LabelTopologyRegion && class.Region == ""); set && !free {
			return fmt.Sprintf("Slipway sets the label %s: remove it from spec.labels", key)
		}
	}
	return ""
}

func notYet(cluster string) conditions.State {
	return conditions.State{Reason: v1alpha1.ReasonWaitingForCluster, Message: fmt.Sprintf("waiting for Cluster %s to take nodes: if that lasts, see its conditions", cluster)}
}

// nodeOf returns what a pool's machine is told, but for its name and its token.
func (r *round) nodeOf(p *pool) join.Node {
	return join.Node{
		Server: "https://" + r.Record.Nodes.Endpoint.String(), Version: r.Keeper.Served.Version, KubeProxy: r.Record.Nodes.KubeProxy,
		Pool: p.Name, Taints: p.Spec.Taints, Kubelet: p.Spec.Kubelet,
		Mirrors: p.class.Mirrors, PauseImage: p.class.PauseImage, Install: p.class.Install,
	}
}

// shapeOf returns a digest of what a node cannot change while it runs. A node with another digest is replaced, so a release
// that adds a field has to leave it out while it is not set.
func (r *round) shapeOf(p *pool) string {
	n, addons := r.nodeOf(p), r.Record.Nodes.Addons
	raw, _ := json.Marshal([]any{ //nolint:errchkjson // it holds only strings, booleans and numbers
		n.Server, n.Version, n.KubeProxy, append([]v1alpha1.Taint{}, n.Taints...), n.Kubelet, n.Mirrors, n.PauseImage, n.Install,
		p.labels(), p.class.Capacity, addons.NetworkPolicy, addons.ServiceLB,
	})
	return fmt.Sprintf("%.8x", sha256.Sum256(raw))
}

// labels are those that the cloud controller gives a node.
func (p *pool) labels() map[string]string {
	all := map[string]string{}
	for key, value := range p.Spec.Labels {
		all[key] = string(value)
	}
	for key, value := range map[string]string{
		v1alpha1.PoolLabel: p.Name, corev1.LabelInstanceTypeStable: p.class.Name, corev1.LabelTopologyZone: p.zone, corev1.LabelTopologyRegion: p.class.Region,
		corev1.LabelOSStable: "linux", corev1.LabelArchStable: p.class.Architecture,
	} {
		if value != "" {
			all[key] = value
		}
	}
	delete(all, corev1.LabelHostname)
	return all
}

func (p *pool) taints() (all []corev1.Taint) {
	for _, t := range p.Spec.Taints {
		all = append(all, corev1.Taint{Key: t.Key, Value: string(t.Value), Effect: corev1.TaintEffect(t.Effect)})
	}
	return all
}

// template returns the Node that a new machine would become. A real one has less than its class says, so
// that counts once one has been seen.
func (r *round) template(p *pool, name string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: p.labels()}, Spec: corev1.NodeSpec{Taints: p.taints()}}
	node.Labels[corev1.LabelHostname] = name
	k := p.Spec.Kubelet
	allocatable := p.class.Capacity.DeepCopy()
	allocatable[corev1.ResourceCPU] = *resource.NewMilliQuantity(allocatable.Cpu().MilliValue()-int64(k.ReservedMilliCPU), resource.DecimalSI)
	allocatable[corev1.ResourceMemory] = *resource.NewQuantity(allocatable.Memory().Value()-int64(k.ReservedMemoryMB)<<20, resource.BinarySI)
	allocatable[corev1.ResourcePods] = *resource.NewQuantity(int64(cmp.Or(k.MaxPods, defaultMaxPods)), resource.DecimalSI)
	if _, said := allocatable[corev1.ResourceEphemeralStorage]; !said {
		allocatable[corev1.ResourceEphemeralStorage] = resource.MustParse("10Gi")
	}
	if p.shape == r.shapeOf(p) {
		maps.Copy(allocatable, p.allocatable)
	}
	node.Status.Allocatable = allocatable
	return node
}
