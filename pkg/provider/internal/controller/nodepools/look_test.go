package nodepools

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
)

var listed = []string{
	"nodes", "pods", "persistentvolumeclaims", "persistentvolumes", "storageclasses", "daemonsets",
	"poddisruptionbudgets", "deployments", "statefulsets",
}

// fakeCluster has nothing but copies of one pod.
type fakeCluster struct {
	pod    corev1.Pod
	copies int
	// refused is a resource that cannot be listed.
	refused string
	asleep  bool
}

func (c fakeCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	switch path.Base(r.URL.Path) {
	case c.refused:
		apistatus.Write(w, apierrors.NewServiceUnavailable("it is broken"))
	case "pods":
		first, _ := strconv.Atoi(r.FormValue("continue"))
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		end := min(first+cmp.Or(limit, c.copies), c.copies)
		list := &corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}}
		list.ResourceVersion = "42"
		for i := first; i < end; i++ {
			c.pod.Name = strconv.Itoa(i)
			list.Items = append(list.Items, c.pod)
		}
		if end < c.copies {
			list.Continue = strconv.Itoa(end)
		}
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		_ = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(list, w) // the client may have had enough
	case "deployments":
		fmt.Fprint(w, `{"kind":"DeploymentList","apiVersion":"apps/v1","items":[{"metadata":{"namespace":"kube-system","name":"coredns"}}]}`)
	case "statefulsets":
		fmt.Fprint(w, `{"kind":"List","apiVersion":"v1","items":[]}`)
	default:
		fmt.Fprint(w, "{}")
	}
}

func (b bench) lookAt(cluster fakeCluster) {
	server := httptest.NewServer(cluster)
	defer server.Close()
	l := &link{scaled: func(_ context.Context, revision int64) (bool, error) {
		assert.Zero(b.t, revision, "the pods count as seen before the scaler has acted on them")
		return cluster.asleep, nil
	}}
	l.connect(server.URL, server.Client().Transport)
	b.seen, b.blind = l.look(b.t.Context())
}

func TestAFailedListIsNeverAnEmptyCluster(t *testing.T) {
	b := newBench(t, 0, 1)
	b.lookAt(fakeCluster{})
	require.NoError(t, b.blind)
	require.EqualValues(t, 42, b.seen.revision)
	require.Contains(t, b.seen.baseline, owner{"Deployment", "kube-system", "coredns"})
	for _, broken := range listed {
		b.lookAt(fakeCluster{refused: broken})
		require.Nil(t, b.seen, broken)
		require.Contains(t, b.verdict(b.pool).Message, "it is broken", broken)
	}
}

// A pool that is not Ready has its cluster woken.
func TestALookThatSleepCutsShortLeavesAPoolReady(t *testing.T) {
	b := newBench(t, 0, 1)
	b.Keeper.State = keeperlink.Ready // it says so for some seconds more
	b.pool.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue}}
	for _, cut := range listed {
		b.lookAt(fakeCluster{refused: cut, asleep: true})
		require.Nil(t, b.seen, cut)
		require.Zero(t, b.verdict(b.pool), cut)
	}
}

func TestWhatTheScalerDoesNotNeedOfAPodIsNotKept(t *testing.T) {
	b, large := newBench(t, 0, 1), strings.Repeat("a", 100<<10)
	pod := corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Env: []corev1.EnvVar{{Value: large}}}}}}
	pod.Annotations = map[string]string{"note": large, v1alpha1.SafeToEvictAnnotation: "false"}
	b.lookAt(fakeCluster{pod: pod, copies: 100}) // more than one answer may hold
	require.NoError(t, b.blind)
	require.Len(t, b.seen.pods, 100)
	for i, kept := range b.seen.pods {
		require.Equal(t, strconv.Itoa(i), kept.Name)
		require.Less(t, kept.Size(), 1000)
		require.Equal(t, "false", kept.Annotations[v1alpha1.SafeToEvictAnnotation])
	}
}

func TestAClusterCannotTakeTheProvidersMemory(t *testing.T) {
	large := func(bytes int) corev1.Pod {
		return corev1.Pod{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: strings.Repeat("a", bytes)}}}}
	}
	for name, c := range map[string]struct {
		cluster fakeCluster
		says    string
	}{
		"with large pods": {fakeCluster{pod: large(300 << 10), copies: 499}, "over 128 MiB"},
		"with pods that are large only once decoded": {
			fakeCluster{pod: corev1.Pod{Spec: corev1.PodSpec{Containers: make([]corev1.Container, 1000)}}, copies: 499},
			"over 128 MiB",
		},
		"with one object": {fakeCluster{pod: large(5 << 20), copies: 1}, "over 4 MiB"},
		"with many pods":  {fakeCluster{copies: 20_001}, "over 20000"},
	} {
		b := newBench(t, 0, 1)
		b.lookAt(c.cluster)
		require.True(t, b.seen == nil, name)
		require.Contains(t, b.verdict(b.pool).Message, c.says, name)
	}
}
