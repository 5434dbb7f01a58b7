package fit

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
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
	return &NodeInfo{Node: fromYAML[corev1.Node](t, node, labels), Pods: pods}
}

func newPod(t *testing.T, app, spec string) *corev1.Pod {
	return fromYAML[corev1.Pod](t, "{metadata: {labels: {app: %s}}, spec: {%s}}", app, spec)
}

func newVolume(t *testing.T, term string) *corev1.NodeSelector {
	return fromYAML[corev1.NodeSelector](t, "{nodeSelectorTerms: [{%s}]}", term)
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
	disk := newVolume(t, "matchExpressions: [{key: host, operator: In, values: [busy]}]")
	claim := &Claim{Bound: true, Affinity: disk}
	s := &Simulator{Nodes: []*NodeInfo{busy, empty}, Volumes: Volumes{{Name: "data"}: claim}}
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

	*claim = Claim{Class: &Class{}}
	claiming := newPod(t, "web", mount("data"))
	require.ErrorContains(t, s.Check(claiming, empty), "no storage class")
	claim.Class.Provisions = true
	require.NoError(t, s.Check(claiming, empty))
	*claim.Class = Class{Affinities: []*corev1.NodeSelector{disk}}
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
		require.Equal(t, local, LocalTo(node, map[string]string{"zone": "a"})(ReachOf(newVolume(t, term))), term)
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

func TestACloneIsChangedOnItsOwn(t *testing.T) {
	pod := newPod(t, "web", "containers: [{resources: {requests: {cpu: '1'}}}]")
	s := &Simulator{Nodes: []*NodeInfo{newNode(t, "", pod)}}
	for _, each := range []*Simulator{s.Clone(), s.Clone(), s} {
		require.NotNil(t, each.Place(pod))
		require.Nil(t, each.Place(pod))
	}
}

func TestNoPodFitsAfterTheDeadline(t *testing.T) {
	pod := newPod(t, "db", affinity("podAntiAffinity", "host", "db"))
	s := &Simulator{Nodes: []*NodeInfo{newNode(t, "host: a", pod)}, Deadline: time.Now().Add(-time.Second)}
	require.ErrorIs(t, s.Check(pod, s.Nodes[0]), errOutOfTime)
	require.Nil(t, s.Place(newPod(t, "web", "")))
}
