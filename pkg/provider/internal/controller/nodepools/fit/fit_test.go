package fit

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/yaml"
)

func from[T any](t *testing.T, text string) *T {
	t.Helper()
	var v T
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &v))
	return &v
}

func TestWhatKeepsAPodOffANode(t *testing.T) {
	const (
		plain = "containers: [{name: c}]"
		term  = "{requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: %s, labelSelector: {matchLabels: {app: %s}}}]}"
	)
	node := func(name string) *corev1.Node {
		return from[corev1.Node](t, "{metadata: {name: "+name+", labels: {host: "+name+", zone: a}}, status: {allocatable: {cpu: '2', memory: 1Gi, pods: '9'}}}")
	}
	pod := func(app, spec string) *corev1.Pod {
		return from[corev1.Pod](t, "{metadata: {labels: {app: "+app+"}}, spec: {"+spec+"}}")
	}
	busy := &NodeInfo{node("busy"), []*corev1.Pod{pod("db", "containers: [{name: c, ports: [{hostPort: 80}], resources: {requests: {cpu: 1500m}}}]")}}
	empty := &NodeInfo{Node: node("empty")}
	board := &Simulator{Sites: []*NodeInfo{busy, empty}, Volumes: Volumes{
		Claims:  []*corev1.PersistentVolumeClaim{from[corev1.PersistentVolumeClaim](t, "{metadata: {name: data}, spec: {volumeName: disk}}")},
		Volumes: []*corev1.PersistentVolume{from[corev1.PersistentVolume](t, "{metadata: {name: disk}, spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: host, operator: In, values: [busy]}]}]}}}}")},
	}}
	for _, c := range []struct{ spec, onBusy, onEmpty string }{
		{plain, "", ""},
		{"containers: [{name: c, resources: {requests: {cpu: 501m}}}]", "501m of cpu, and a node has 500m", ""},
		{plain + ", initContainers: [{name: i, resources: {requests: {memory: 2Gi}}}]", "2Gi of memory", "2Gi of memory"},
		{"containers: [{name: c, resources: {requests: {example.com/gpu: '1'}}}]", "gpu", "gpu"},
		{plain + ", nodeSelector: {host: busy}", "", "labels"},
		{"containers: [{name: c, ports: [{hostPort: 80}]}]", "host port 80", ""},
		{plain + ", affinity: {podAntiAffinity: " + fmt.Sprintf(term, "host", "db") + "}", "anti-affinity", ""},
		{plain + ", affinity: {podAntiAffinity: " + fmt.Sprintf(term, "zone", "db") + "}", "anti-affinity", "anti-affinity"},
		{plain + ", affinity: {podAffinity: " + fmt.Sprintf(term, "host", "db") + "}", "", "affinity"},
		{plain + ", affinity: {podAffinity: " + fmt.Sprintf(term, "host", "web") + "}", "", ""},
		{plain + ", topologySpreadConstraints: [{maxSkew: 1, topologyKey: host, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: db}}}]", "uneven", ""},
		{plain + ", volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]", "", "elsewhere"},
		{plain + ", volumes: [{name: v, persistentVolumeClaim: {claimName: other}}]", "does not exist", "does not exist"},
	} {
		for site, want := range map[*NodeInfo]string{busy: c.onBusy, empty: c.onEmpty} {
			got := board.Refusal(pod("web", c.spec), site)
			require.Contains(t, got, want, c.spec)
			require.Equal(t, want == "", got == "", "%s on %s: %s", c.spec, site.Node.Name, got)
		}
	}
	board.Volumes.Claims[0].Spec = corev1.PersistentVolumeClaimSpec{StorageClassName: new("fast")}
	claiming := pod("web", plain+", volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]")
	require.Contains(t, board.Refusal(claiming, empty), "no storage class")
	board.Volumes.Classes = []*storagev1.StorageClass{from[storagev1.StorageClass](t, "{metadata: {name: fast}, provisioner: p}")}
	require.Empty(t, board.Refusal(claiming, empty))

	empty.Node.Spec.Taints = []corev1.Taint{{Key: "team", Effect: corev1.TaintEffectNoSchedule}}
	require.Contains(t, board.Refusal(pod("web", plain), empty), "team:NoSchedule")
	require.Empty(t, board.Refusal(pod("web", plain+", tolerations: [{key: team, operator: Exists}]"), empty))
}

func TestAVolumeIsLocalIfASuccessorWouldNotReachIt(t *testing.T) {
	node := from[corev1.Node](t, "{metadata: {name: one, labels: {host: one, zone: a, csi/zone: a, disk: db}}}")
	for term, local := range map[string]bool{
		"matchExpressions: [{key: host, operator: In, values: [one]}]":     true,
		"matchExpressions: [{key: disk, operator: In, values: [db]}]":      true,
		"matchFields: [{key: metadata.name, operator: In, values: [one]}]": true,
		"matchExpressions: [{key: host, operator: In, values: [two]}]":     false,
		"matchExpressions: [{key: csi/zone, operator: In, values: [a]}]":   false,
	} {
		pv := from[corev1.PersistentVolume](t, "{metadata: {name: v}, spec: {nodeAffinity: {required: {nodeSelectorTerms: [{"+term+"}]}}}}")
		require.Equal(t, local, LocalTo(node, map[string]string{"zone": "a"})(pv), term)
	}
}

func TestANodeWithoutALabelIsNotInTheDomainOfItsEmptyValue(t *testing.T) {
	site := func(labels string) *NodeInfo {
		return &NodeInfo{Node: from[corev1.Node](t, "{metadata: {labels: {"+labels+"}}, status: {allocatable: {pods: '9'}}}")}
	}
	pod := from[corev1.Pod](t, "{metadata: {labels: {app: db}}, spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: edge, labelSelector: {matchLabels: {app: db}}}]}}}}")
	busy := site("")
	busy.Pods = []*corev1.Pod{pod}
	board := &Simulator{Sites: []*NodeInfo{busy}}
	require.Empty(t, board.Refusal(pod, site("edge: ''")))
	busy.Node.Labels = map[string]string{"edge": ""}
	require.Contains(t, board.Refusal(pod, site("edge: ''")), "anti-affinity")
}
