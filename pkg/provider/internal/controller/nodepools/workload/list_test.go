package workload

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/fit"
)

// generated stands for the objects of one resource, which are made as they are read.
type generated struct {
	count  int
	object func(i int) apiruntime.Object
}

// fakeCluster is an apiserver that only lists.
type fakeCluster struct {
	resources map[string]generated
	requests  atomic.Int64
}

func (c *fakeCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.requests.Add(1)
	w.Header().Set("Content-Type", apiruntime.ContentTypeJSON)
	name := path.Base(r.URL.Path)
	isAddon := name == "deployments" || name == "statefulsets"
	if (name == "pods" && r.FormValue("fieldSelector") != "status.phase!=Succeeded,status.phase!=Failed") ||
		(isAddon && r.FormValue("labelSelector") != kube.ManagedBy+"="+kube.FieldManager) {
		w.WriteHeader(http.StatusBadRequest)
	}
	// An error in encoding means that the client has had enough.
	switch objects := c.resources[name]; {
	case objects.count == 0 && isAddon:
		fmt.Fprint(w, `{"kind":"List","apiVersion":"v1","items":[]}`)
	case objects.count == 0:
		fmt.Fprint(w, "{}")
	case isAddon:
		_ = json.NewEncoder(w).Encode(objects.page(r)) //nolint:errchkjson // see above
	default:
		w.Header().Set("Content-Type", apiruntime.ContentTypeProtobuf)
		_ = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(objects.page(r), w)
	}
}

// page returns the objects that a request asks for. It stops once they are too large for the client.
func (g generated) page(r *http.Request) apiruntime.Object {
	next, _ := strconv.Atoi(r.FormValue("continue"))
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	var items []apiruntime.Object
	for size := 0; next < g.count && len(items) < limit && size <= maxResponseBytes; next++ {
		items = append(items, g.object(next))
		size += items[len(items)-1].(interface{ Size() int }).Size()
	}
	kinds, _, _ := scheme.Scheme.ObjectKinds(items[0])
	kind := kinds[0].GroupVersion().WithKind(kinds[0].Kind + "List")
	list, _ := scheme.Scheme.New(kind)
	list.GetObjectKind().SetGroupVersionKind(kind)
	_ = meta.SetList(list, items) // they are of the list's type
	if next < g.count {
		list.(metav1.ListInterface).SetContinue(strconv.Itoa(next))
	}
	return list
}

// fakeKeepers connects to a server on loopback, whose cluster is always awake.
type fakeKeepers struct {
	Keepers
	address string
}

func (k fakeKeepers) DialAuthProxy(ctx context.Context, _ state.ID) (net.Conn, error) {
	return (&net.Dialer{}).DialContext(ctx, "tcp", k.address)
}

func (fakeKeepers) ReportScalerSync(context.Context, state.ID, int64) (bool, error) {
	return false, nil
}

// list lists the cluster for a pool with machines called 0, 1 and so on.
func (c *fakeCluster) list(t *testing.T, machines int, edits ...func(*Query)) (*State, error) {
	server := httptest.NewServer(c)
	defer server.Close()
	query := Query{Templates: []*corev1.Node{{}}}
	for i := range machines {
		query.Machines = append(query.Machines, &state.Machine{Name: strconv.Itoa(i)})
	}
	for _, edit := range edits {
		edit(&query)
	}
	// List's timeout would make the result depend on the machine's load.
	client := NewClient(fakeKeepers{address: server.Listener.Addr().String()}, "id")
	return client.listAll(t.Context(), query)
}

func clusterOf(resources map[string]generated) *fakeCluster {
	return &fakeCluster{resources: resources}
}

func named(i int) metav1.ObjectMeta { return metav1.ObjectMeta{Name: strconv.Itoa(i)} }

var filler = strings.Repeat("a", 5<<20)

// podOfSize returns a pod of which the scaler needs about that many bytes.
func podOfSize(i int, node string, bytes int) *corev1.Pod {
	tolerations := []corev1.Toleration{{Key: filler[:bytes]}}
	return &corev1.Pod{ObjectMeta: named(i), Spec: corev1.PodSpec{NodeName: node, Tolerations: tolerations}}
}

func readyNode(name string, labelBytes int) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"a": filler[:labelBytes]}},
		Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

func volumeOn(i int, node string) *corev1.PersistentVolume {
	term := corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{
		{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
	}}
	required := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}
	return &corev1.PersistentVolume{
		ObjectMeta: named(i),
		Spec:       corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{Required: required}},
	}
}

func mounting(pod *corev1.Pod, claim int) *corev1.Pod {
	source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: strconv.Itoa(claim)}
	pod.Spec.Volumes = append(pod.Spec.Volumes,
		corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}})
	return pod
}

func boundClaim(i int) apiruntime.Object {
	spec := corev1.PersistentVolumeClaimSpec{VolumeName: strconv.Itoa(i)}
	return &corev1.PersistentVolumeClaim{ObjectMeta: named(i), Spec: spec}
}

func TestWhatTheScalerDoesNotNeedOfAPodIsNotKept(t *testing.T) {
	large := filler[:100<<10]
	cpu := func(amount string) corev1.ResourceRequirements {
		return corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse(amount)}}
	}
	s, err := clusterOf(map[string]generated{"pods": {100, func(i int) apiruntime.Object { // more than one response
		pod := &corev1.Pod{ObjectMeta: named(i), Spec: corev1.PodSpec{Containers: []corev1.Container{
			{Env: []corev1.EnvVar{{Value: large}}, Resources: cpu("1")}, {Resources: cpu("500m")},
		}}}
		pod.Annotations = map[string]string{"note": large, v1alpha1.SafeToEvictAnnotation: "false"}
		return pod
	}}}).list(t, 0)
	require.NoError(t, err)
	require.Len(t, s.PendingPods, 100)
	for i, kept := range s.PendingPods {
		require.Equal(t, strconv.Itoa(i), kept.Name)
		require.Less(t, kept.Size(), 1000)
		require.Equal(t, "false", kept.Annotations[v1alpha1.SafeToEvictAnnotation])
		require.Equal(t, "1500m", kept.Spec.Containers[0].Resources.Requests.Cpu().String())
	}
}

func TestAQuantityIsKeptIn64Bits(t *testing.T) {
	for text, want := range map[string]string{
		"0": "0", "-1": "0", "250m": "250m", "2Gi": "2Gi",
		"1e999999999": "9007199254740992", strings.Repeat("1", 1000): "9007199254740992",
	} {
		list := corev1.ResourceList{"memory": resource.MustParse(text)}
		clampQuantities(list)
		require.Equal(t, want, list.Memory().String())
	}
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // for what sync.Pools hold
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// The test is not parallel, because it measures the process.
func TestAClusterCannotTakeTheProvidersMemory(t *testing.T) {
	const machines, large = 100, 200 << 10
	for name, c := range map[string]struct {
		resources map[string]generated
		mostMiB   int
	}{
		"with 25,000 ordinary pods": {mostMiB: 70, resources: map[string]generated{
			"pods": {25_000, func(i int) apiruntime.Object {
				pod := podOfSize(i, strconv.Itoa(i%machines), 30)
				pod.Labels = map[string]string{"app": "web", "pod-template-hash": "5d59d67564"}
				requests := corev1.ResourceList{"cpu": resource.MustParse("1m"), "memory": resource.MustParse("1Mi")}
				pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}
				return pod
			}},
		}},
		"with large objects of every kind": {mostMiB: 128, resources: map[string]generated{
			"nodes": {machines + 100, func(i int) apiruntime.Object {
				if i < machines {
					return readyNode(strconv.Itoa(i), 150<<10)
				}
				node := readyNode(strconv.Itoa(i), large)
				node.Spec.ProviderID = []string{"", providerIDPrefix}[i%2]
				return node
			}},
			"pods": {500, func(i int) apiruntime.Object {
				if i < 100 {
					return mounting(podOfSize(i, "", large), i)
				}
				return mounting(podOfSize(i, strconv.Itoa(i%machines), large), i)
			}},
			"persistentvolumeclaims": {500, boundClaim},
			"persistentvolumes":      {200, func(i int) apiruntime.Object { return volumeOn(i, filler[:large]) }},
			"daemonsets": {50, func(i int) apiruntime.Object {
				template := corev1.PodTemplateSpec{Spec: podOfSize(i, "", large).Spec}
				return &appsv1.DaemonSet{Spec: appsv1.DaemonSetSpec{Template: template}}
			}},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			before := liveHeap()
			s, err := clusterOf(c.resources).list(t, machines)
			require.NoError(t, err)
			keptMiB := (liveHeap() - before) >> 20
			t.Logf("%d MiB are kept", keptMiB)
			require.LessOrEqual(t, keptMiB, c.mostMiB)
			require.True(t, s.AnyPodsUnknown(), "the budget has not been reached")
		})
	}
}

func TestAnObjectThatIsTooLargeIsNotDecoded(t *testing.T) {
	containers := make([]corev1.Container, 100_000)
	for name, resources := range map[string]map[string]generated{
		"as it is sent": {"pods": {1, func(i int) apiruntime.Object { return podOfSize(i, "", 5<<20) }}},
		"in memory": {"pods": {1, func(int) apiruntime.Object {
			return &corev1.Pod{Spec: corev1.PodSpec{Containers: containers}}
		}}},
		"in memory, as JSON": {"deployments": {1, func(int) apiruntime.Object {
			template := corev1.PodTemplateSpec{Spec: corev1.PodSpec{Tolerations: make([]corev1.Toleration, 70_000)}}
			return &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Template: template}}
		}}},
	} {
		_, err := clusterOf(resources).list(t, 0)
		require.ErrorIs(t, err, errResponseTooLarge, name)
	}
}

func TestAMachinesNodeIsNeverLeftOut(t *testing.T) {
	nodes := generated{20, func(i int) apiruntime.Object { return readyNode(strconv.Itoa(i), 1<<20) }}
	_, err := clusterOf(map[string]generated{"nodes": nodes}).list(t, nodes.count)
	require.ErrorIs(t, err, errNodesTooLarge)
}

func TestPagesGrowAgainAfterLargeObjects(t *testing.T) {
	c := clusterOf(map[string]generated{"pods": {2000, func(i int) apiruntime.Object {
		if i < 2 {
			return podOfSize(i, "gone", 3<<20)
		}
		return podOfSize(i, "gone", 0)
	}}})
	_, err := c.list(t, 0)
	require.NoError(t, err)
	require.Less(t, c.requests.Load(), int64(40))
}

func TestTheNewestPendingPodsAreKept(t *testing.T) {
	s, err := clusterOf(map[string]generated{"pods": {3000, func(i int) apiruntime.Object {
		pod := podOfSize(i, "", 0)
		pod.CreationTimestamp = metav1.NewTime(time.Unix(int64(1+i%1500), 0))
		return pod
	}}}).list(t, 0)
	require.NoError(t, err)
	require.Len(t, s.PendingPods, maxPendingPods)
	require.Equal(t, "1499", s.PendingPods[0].Name)
	require.Equal(t, "2500", s.PendingPods[maxPendingPods-1].Name)
}

func TestWhichNodesPodsAreDropped(t *testing.T) {
	// There is room for 63 of these pods. The nodes 0 to 3 are machines.
	var podsOn []string
	for node, count := range []int{30, 20, 15, 5, 5} {
		for range count {
			podsOn = append(podsOn, strconv.Itoa(node))
		}
	}
	s, err := clusterOf(map[string]generated{
		"nodes": {5, func(i int) apiruntime.Object { return readyNode(strconv.Itoa(i), 0) }},
		"pods":  {len(podsOn), func(i int) apiruntime.Object { return podOfSize(i, podsOn[i], 1<<20) }},
	}).list(t, 4, func(q *Query) { q.Machines[0].Phase, q.Outdated = v1alpha1.ClaimDraining, sets.New("1") })
	require.NoError(t, err)
	for node, count := range []int{30, 20, 0, 5, 5} {
		require.Len(t, s.PodsOn(strconv.Itoa(node)), count, node)
		require.Equal(t, count == 0, s.PodsUnknownOn(strconv.Itoa(node)), node)
	}
}

func TestNoBudgetHidesALocalVolume(t *testing.T) {
	const count = 30
	s, err := clusterOf(map[string]generated{
		"nodes": {2, func(i int) apiruntime.Object { return readyNode(strconv.Itoa(i), 0) }},
		"pods":  {count, func(i int) apiruntime.Object { return mounting(podOfSize(i, "0", 0), i) }},

		"persistentvolumeclaims": {count, boundClaim},
		"persistentvolumes": {count + 1, func(i int) apiruntime.Object {
			if i < count {
				return volumeOn(i, filler[:1<<19])
			}
			return volumeOn(i, "1")
		}},
	}).list(t, 2)
	require.NoError(t, err)
	require.Empty(t, s.LocalVolumes("0"))
	require.Equal(t, []state.LocalVolume{{Name: strconv.Itoa(count)}}, s.LocalVolumes("1"))
	last := s.Volumes[types.NamespacedName{Name: strconv.Itoa(count - 1)}]
	require.Equal(t, &fit.Claim{Bound: true, Affinity: &corev1.NodeSelector{}}, last, "its pod fits no other node")
}

func TestWhatAnUnboundClaimCanGet(t *testing.T) {
	classes := []string{"dynamic", "static", "missing"}
	s, err := clusterOf(map[string]generated{
		"pods": {4, func(i int) apiruntime.Object { return mounting(podOfSize(i, "", 0), i) }},
		"persistentvolumeclaims": {3, func(i int) apiruntime.Object {
			spec := corev1.PersistentVolumeClaimSpec{StorageClassName: &classes[i]}
			return &corev1.PersistentVolumeClaim{ObjectMeta: named(i), Spec: spec}
		}},
		"storageclasses": {2, func(i int) apiruntime.Object {
			provisioner := []string{"example.com/disks", "kubernetes.io/no-provisioner"}[i]
			return &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: classes[i]}, Provisioner: provisioner}
		}},
		"persistentvolumes": {3, func(i int) apiruntime.Object {
			pv := volumeOn(i, "a")
			pv.Spec.StorageClassName = classes[i]
			return pv
		}},
	}).list(t, 0)
	require.NoError(t, err)
	require.Equal(t, fit.Volumes{
		{Name: "0"}: {Class: &fit.Class{Provisions: true}},
		{Name: "1"}: {Class: &fit.Class{Affinities: []*corev1.NodeSelector{fit.AffinityOf(volumeOn(1, "a"))}}},
		{Name: "2"}: {Class: &fit.Class{}},
		{Name: "3"}: nil,
	}, s.Volumes)
}
