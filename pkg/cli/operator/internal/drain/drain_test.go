package drain

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/kube"
)

const (
	hostA = `{apiVersion: slipway.dev/v1alpha1, kind: Host, metadata: {name: a},
		status: {phase: Ready, peerAddress: "a:1", clusters: 1}}`
	hostB = `{apiVersion: slipway.dev/v1alpha1, kind: Host, metadata: {name: b},
		status: {phase: Ready, peerAddress: "b:1"}}`
	clusterOnA = `{apiVersion: slipway.dev/v1alpha1, kind: Placement, metadata: {name: p},
		spec: {host: a, clusterName: dev, workspace: "root:team"}}`
	snapshotOnA = `{apiVersion: v1, kind: ConfigMap, metadata: {name: snapshot.s, namespace: slipway-system},
		data: {record-1: '{"id": "s", "host": "a"}'}}`
)

func newDrainer(t *testing.T, out *strings.Builder, manifests ...string) Drainer {
	t.Helper()
	var objects []runtime.Object
	for _, manifest := range manifests {
		obj := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte(strings.ReplaceAll(manifest, "\t", " ")), obj))
		objects = append(objects, obj)
	}
	listKinds := map[schema.GroupVersionResource]string{
		kube.Hosts.Resource:      "HostList",
		kube.Placements.Resource: "PlacementList",
		kube.ConfigMaps.Resource: "ConfigMapList",
	}
	client := fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), listKinds, objects...)
	return Drainer{Client: client, Host: "a", Timeout: time.Minute, Out: out}
}

func TestADrainThatCannotFinishSaysWhy(t *testing.T) {
	for want, objects := range map[string][]string{
		`there is no Host "a": choose from b`:     {hostB},
		"no other host takes clusters":            {hostA, clusterOnA},
		"with 1 left, such as dev in root:team":   {hostA, hostB, clusterOnA},
		"the only copy of 1 snapshots, such as s": {hostA, hostB, snapshotOnA},
	} {
		bubble.Test(t, func(t *testing.T) {
			require.ErrorContains(t, newDrainer(t, &strings.Builder{}, objects...).Drain(t.Context()), want)
		})
	}
}

func TestADrainFollowsEachClusterAndCanBeUndone(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var out strings.Builder
		d := newDrainer(t, &out, hostA, hostB, clusterOnA)
		isDrained := func() bool {
			host, err := kube.Hosts.On(d.Client).Get(t.Context(), "a")
			require.NoError(t, err)
			return host.Spec.Drain
		}
		result := make(chan error)
		go func() { result <- d.Drain(t.Context()) }()
		synctest.Wait()
		require.True(t, isDrained())

		move := map[string]map[string]string{"spec": {"host": "b"}}
		_, err := kube.Placements.On(d.Client).Patch(t.Context(), "p", move)
		require.NoError(t, err)
		require.NoError(t, <-result)
		require.Contains(t, out.String(), "dev in root:team is on b\nThe host a has no clusters")

		require.NoError(t, d.Undo(t.Context()))
		require.False(t, isDrained())
	})
}
