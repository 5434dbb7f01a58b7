package fit

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/yaml"
)

func fromYAML[T any](t *testing.T, format string, args ...any) *T {
	t.Helper()
	var v T
	require.NoError(t, yaml.UnmarshalStrict(fmt.Appendf(nil, format, args...), &v))
	return &v
}

func newNode(t *testing.T, labels string, pods ...*corev1.Pod) *NodeInfo {
	const node = "{metadata: {labels: {%s}}, status: {allocatable: {cpu: '2', memory: 1Gi, pods: '9'}}}"
	return &NodeInfo{fromYAML[corev1.Node](t, node, labels), pods}
}

func newPod(t *testing.T, app, spec string) *corev1.Pod {
	return fromYAML[corev1.Pod](t, "{metadata: {labels: {app: %s}}, spec: {%s}}", app, spec)
}

func newVolume(t *testing.T, term string) *corev1.PersistentVolume {
	return fromYAML[corev1.PersistentVolume](t,
		"{metadata: {name: disk}, spec: {nodeAffinity: {required: {nodeSelectorTerms: [{%s}]}}}}", term)
}

// affinity returns the part of a pod's spec for a podAffinity or a podAntiAffinity to the pods of an app.
func affinity(kind, topologyKey, app string) string {
	return fmt.Sprintf("affinity: {%s: {requiredDuringSchedulingIgnoredDuringExecution: "+
		"[{topologyKey: %s, labelSelector: {matchLabels: {app: %s}}}]}}", kind, topologyKey, app)
}

func mount(claim string) string {
	return "volumes: [{persistentVolumeClaim: {claimName: " + claim + "}}]"
}

func TestWhatKeepsAPodOffANode(t *testing.T) {
	const spread = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: host, whenUnsatisfiable: DoNotSchedule, " +
		"labelSelector: {matchLabels: {app: db}}}]"
	db := newPod(t, "db", "containers: [{ports: [{hostPort: 80}], resources: {requests: {cpu: 1500m}}}]")
	busy, empty := newNode(t, "host: busy, zone: a", db), newNode(t, "host: empty, zone: a")
	claim := fromYAML[corev1.PersistentVolumeClaim](t, "{metadata: {name: data}, spec: {volumeName: disk}}")
	disk := newVolume(t, "matchExpressions: [{key: host, operator: In, values: [busy]}]")
	s := &Simulator{
		Nodes:   []*NodeInfo{busy, empty},
		Volumes: Volumes{Claims: []*corev1.PersistentVolumeClaim{claim}, Volumes: []*corev1.PersistentVolume{disk}},
	}
	for _, c := range []struct{ spec, onBusy, onEmpty string }{
		{"", "", ""},
		{"containers: [{resources: {requests: {cpu: 501m}}}]", "501m of cpu, and a node has 500m", ""},
		{"initContainers: [{resources: {requests: {memory: 2Gi}}}]", "2Gi of memory", "2Gi of memory"},
		{"containers: [{resources: {requests: {example.com/gpu: '1'}}}]", "gpu", "gpu"},
		{"nodeSelector: {host: busy}", "", "labels"},
		{"containers: [{ports: [{hostPort: 80}]}]", "host port 80", ""},
		{affinity("podAntiAffinity", "host", "db"), "anti-affinity", ""},
		{affinity("podAntiAffinity", "zone", "db"), "anti-affinity", "anti-affinity"},
		{affinity("podAffinity", "host", "db"), "", "affinity"},
		{affinity("podAffinity", "host", "web"), "", ""},
		{spread, "uneven", ""},
		{mount("data"), "", "elsewhere"},
		{mount("other"), "does not exist", "does not exist"},
	} {
		for node, want := range map[*NodeInfo]string{busy: c.onBusy, empty: c.onEmpty} {
			err := s.Check(newPod(t, "web", c.spec), node)
			if want == "" {
				require.NoError(t, err, c.spec)
			} else {
				require.ErrorContains(t, err, want, c.spec)
			}
		}
	}

	claim.Spec = corev1.PersistentVolumeClaimSpec{StorageClassName: new("fast")}
	claiming := newPod(t, "web", mount("data"))
	require.ErrorContains(t, s.Check(claiming, empty), "no storage class")
	class := fromYAML[storagev1.StorageClass](t, "{metadata: {name: fast}, provisioner: p}")
	s.Volumes.Classes = []*storagev1.StorageClass{class}
	require.NoError(t, s.Check(claiming, empty))
	class.Provisioner, disk.Spec.StorageClassName = "kubernetes.io/no-provisioner", "fast"
	require.ErrorContains(t, s.Check(claiming, empty), "no storage class")
	require.NoError(t, s.Check(claiming, busy))

	empty.Node.Spec.Taints = []corev1.Taint{{Key: "team", Effect: corev1.TaintEffectNoSchedule}}
	require.ErrorContains(t, s.Check(newPod(t, "web", ""), empty), "team:NoSchedule")
	require.NoError(t, s.Check(newPod(t, "web", "tolerations: [{key: team, operator: Exists}]"), empty))
}

func TestAVolumeIsLocalIfAReplacementCouldNotMountIt(t *testing.T) {
	node := newNode(t, "host: one, zone: a, csi/zone: a, disk: db").Node
	node.Name = "one"
	for term, local := range map[string]bool{
		"matchExpressions: [{key: host, operator: In, values: [one]}]":     true,
		"matchExpressions: [{key: disk, operator: In, values: [db]}]":      true,
		"matchFields: [{key: metadata.name, operator: In, values: [one]}]": true,
		"matchExpressions: [{key: host, operator: In, values: [two]}]":     false,
		"matchExpressions: [{key: csi/zone, operator: In, values: [a]}]":   false,
	} {
		require.Equal(t, local, LocalTo(node, map[string]string{"zone": "a"})(newVolume(t, term)), term)
	}
}

func TestANodeWithoutALabelIsNotInTheDomainOfItsEmptyValue(t *testing.T) {
	pod := newPod(t, "db", affinity("podAntiAffinity", "edge", "db"))
	busy := newNode(t, "", pod)
	s := &Simulator{Nodes: []*NodeInfo{busy}}
	require.NoError(t, s.Check(pod, newNode(t, "edge: ''")))
	busy.Node.Labels = map[string]string{"edge": ""}
	require.ErrorContains(t, s.Check(pod, newNode(t, "edge: ''")), "anti-affinity")
}
