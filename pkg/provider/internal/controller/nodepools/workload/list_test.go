package workload

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
)

// fakeCluster has nothing but copies of one pod.
type fakeCluster struct {
	pod    corev1.Pod
	copies int
}

func (c fakeCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	switch path.Base(r.URL.Path) {
	case "pods":
		if r.FormValue("fieldSelector") != "status.phase!=Succeeded,status.phase!=Failed" {
			w.WriteHeader(http.StatusBadRequest)
		}
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		encoder := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
		_ = encoder.Encode(c.page(r), w) // the client may have had enough
	case "deployments", "statefulsets":
		if r.FormValue("labelSelector") != kube.ManagedBy+"="+kube.FieldManager {
			w.WriteHeader(http.StatusBadRequest)
		}
		fmt.Fprint(w, `{"kind":"List","apiVersion":"v1","items":[]}`)
	default:
		fmt.Fprint(w, "{}")
	}
}

// page returns the pods that a request asks for. It leaves out those that are beyond twice the client's limit.
func (c fakeCluster) page(r *http.Request) *corev1.PodList {
	first, _ := strconv.Atoi(r.FormValue("continue"))
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	end := min(first+min(limit, 1+2*maxResponseBytes/c.pod.Size()), c.copies)
	list := &corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}}
	for i := first; i < end; i++ {
		c.pod.Name = strconv.Itoa(i)
		list.Items = append(list.Items, c.pod)
	}
	if end < c.copies {
		list.Continue = strconv.Itoa(end)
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

func listCluster(t *testing.T, cluster fakeCluster) (*State, error) {
	server := httptest.NewServer(cluster)
	defer server.Close()
	return NewClient(fakeKeepers{address: server.Listener.Addr().String()}, "id").List(t.Context())
}

func TestWhatTheScalerDoesNotNeedOfAPodIsNotKept(t *testing.T) {
	large := strings.Repeat("a", 100<<10)
	pod := corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Env: []corev1.EnvVar{{Value: large}}}}}}
	pod.Annotations = map[string]string{"note": large, v1alpha1.SafeToEvictAnnotation: "false"}
	s, err := listCluster(t, fakeCluster{pod: pod, copies: 100}) // more than one response may hold
	require.NoError(t, err)
	require.Len(t, s.Pods, 100)
	for i, kept := range s.Pods {
		require.Equal(t, strconv.Itoa(i), kept.Name)
		require.Less(t, kept.Size(), 1000)
		require.Equal(t, "false", kept.Annotations[v1alpha1.SafeToEvictAnnotation])
	}
}

func TestAClusterCannotTakeTheProvidersMemory(t *testing.T) {
	large := func(bytes int) corev1.Pod {
		return corev1.Pod{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: strings.Repeat("a", bytes)}}}}
	}
	manyContainers := corev1.Pod{Spec: corev1.PodSpec{Containers: make([]corev1.Container, 1000)}}
	for name, c := range map[string]struct {
		cluster fakeCluster
		message string
	}{
		"with large pods": {fakeCluster{pod: large(300 << 10), copies: 499}, "over 128 MiB"},
		"with pods that are large only once decoded": {fakeCluster{pod: manyContainers, copies: 499}, "over 128 MiB"},
		"with one object": {fakeCluster{pod: large(5 << 20), copies: 1}, "over 4 MiB"},
		"with many pods":  {fakeCluster{copies: 20_001}, "over 20000"},
	} {
		s, err := listCluster(t, c.cluster)
		require.True(t, s == nil, name)
		require.ErrorContains(t, err, c.message, name)
	}
}
