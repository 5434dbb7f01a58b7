//go:build e2e

package e2e

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// TestKCPKeepsLittle counts what holds kcp's memory, because the memory itself is too noisy for a short test. Other
// tests would change the counts, so it has its own instance.
func TestKCPKeepsLittle(t *testing.T) {
	parallel(t, 100*time.Second)
	in := stack.Start(t)
	w, admin := in.Demo(), in.Admin(t, "root")
	checkHistoryIsDropped := writeBurst(t, w, admin) // first, because kcp keeps it for 75 s

	t.Run("a mount has no logical cluster", func(t *testing.T) { testMountIsCheap(t, w, admin) })
	t.Run("a deleted workspace is freed, even if its name is taken again", func(t *testing.T) {
		testDeletedWorkspaceIsFreed(t, in.Admin(t, w.Path), admin)
	})
	t.Run("the events of a burst are dropped", checkHistoryIsDropped)
	t.Run("etcd drops its log of past writes", func(t *testing.T) { testEtcdCompactsItsLog(t, in) })
}

// kcpHandlers counts the event handlers of kcp's informers. A workspace's controllers have about 85.
func kcpHandlers(t *testing.T, admin stack.Workspace) int {
	t.Helper()
	dump := assertStatus(t, http.StatusOK, admin.Config(t), "/debug/pprof/goroutine?debug=2")
	count := strings.Count(dump, ".(*processorListener).pop(")
	require.NotZero(t, count)
	return count
}

func kcpMetrics(t *testing.T, admin stack.Workspace) string {
	t.Helper()
	return assertStatus(t, http.StatusOK, admin.Config(t), "/metrics")
}

func testMountIsCheap(t *testing.T, w, admin stack.Workspace) {
	requireMount := func() {
		t.Helper()
		w.WaitForReason(t, "dev", v1alpha1.ConditionMounted, v1alpha1.ReasonMounted)
		require.Equal(t, "Ready", jsonPath(t, w.Login, "{.status.phase}", "workspace/dev"))
		require.Empty(t, jsonPath(t, w.Login, "{.spec.cluster}{.metadata.finalizers}", "workspace/dev"))
		require.Equal(t, w.Config(t).Host+":dev", jsonPath(t, w.Login, "{.spec.URL}", "workspace/dev"))
	}
	before := kcpHandlers(t, admin)
	w.Apply(t, stack.ClusterYAML("dev", "{power: 'Off'}"))
	requireMount()
	require.Less(t, kcpHandlers(t, admin), before+10, "kcp has started controllers for the mount")

	t.Log("a tenant who removes the annotation gains no workspace that the provider owns")
	w.Kubectl("annotate", "workspace", "dev", "experimental.tenancy.kcp.io/mount-").Run(t)
	stack.Eventually(t, "the mount to be repaired", func() error {
		annotations := jsonPath(t, w.Login, "{.metadata.annotations}", "workspace/dev")
		return stack.Expect(strings.Contains(annotations, `\"url\":`), "it has %s", annotations)
	})
	requireMount()

	w.Plugin("delete", "--purge", "dev").Run(t)
	w.Wait(t, "delete", "workspace", "dev")
}

func testDeletedWorkspaceIsFreed(t *testing.T, parent, admin stack.Workspace) {
	parent.Apply(t, stack.ClusterYAML("brief", "{power: 'Off', mount: false}"))
	parent.WaitForReady(t, "brief", v1alpha1.ReasonPoweredOff)
	// The two plugins for admission webhooks each keep a handler, which holds no controller.
	want := kcpHandlers(t, admin) + 2
	child := parent.CreateChild(t, "brief", stack.Unbound)
	child = child.In(t, logicalClusterOf(t, child))
	stack.Eventually(t, "the workspace's controllers to start", func() error {
		return stack.Expect(kcpHandlers(t, admin) > want+40, "they have not")
	})

	// The finalizer delays the logical cluster's end until a mount has taken the name.
	child.Apply(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [example.com/held]}}")
	parent.Kubectl("delete", "workspace", "brief", "--wait=false").Run(t)
	child.Wait(t, "jsonpath={.metadata.deletionTimestamp}", "configmap", "held")
	const release = `{"metadata":{"finalizers":null}}`
	parent.Kubectl("patch", "workspace", "brief", "--type=merge", "-p", release).Run(t)
	parent.Patch(t, "brief", `{"mount":true}`)
	parent.WaitForReason(t, "brief", v1alpha1.ConditionMounted, v1alpha1.ReasonMounted)
	successor := jsonPath(t, parent.Login, "{.metadata.uid}", "workspace/brief")
	child.Kubectl("patch", "configmap", "held", "--type=merge", "-p", release).Run(t)

	stack.Eventually(t, "kcp to remove the workspace's handlers", func() error {
		count := kcpHandlers(t, admin)
		return stack.Expect(count <= want, "it has %d too many", count-want)
	})
	require.False(t, strings.Contains(kcpMetrics(t, admin), child.Path), "a metric names the deleted workspace")
	require.Equal(t, successor, jsonPath(t, parent.Login, "{.metadata.uid}", "workspace/brief"))
}

var configMapHistory = regexp.MustCompile(`(?m)^watch_cache_capacity\{resource="configmaps"\} (\d+)$`)

// writeBurst makes kcp's watch cache of ConfigMaps grow, and returns a test that it shrinks with no further write.
func writeBurst(t *testing.T, w, admin stack.Workspace) func(*testing.T) {
	t.Helper()
	const usualCapacity, writes = 100, 1000
	capacity := func(t *testing.T) int {
		t.Helper()
		match := configMapHistory.FindStringSubmatch(kcpMetrics(t, admin))
		require.NotNil(t, match)
		events, err := strconv.Atoi(match[1])
		require.NoError(t, err)
		return events
	}
	configMaps := w.Client(t).CoreV1().ConfigMaps("default")
	burst := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "burst"}}
	first, err := configMaps.Create(t.Context(), burst, metav1.CreateOptions{})
	require.NoError(t, err)
	for i := range writes {
		burst.Data = map[string]string{"i": fmt.Sprint(i)}
		_, err := configMaps.Update(t.Context(), burst, metav1.UpdateOptions{})
		require.NoError(t, err)
	}
	require.Greater(t, capacity(t), usualCapacity)

	return func(t *testing.T) {
		stack.Eventually(t, "the watch cache to shrink", func() error {
			events := capacity(t)
			return stack.Expect(events == usualCapacity, "it has room for %d events", events)
		})
		_, body := get(t, w.Config(t),
			"/api/v1/namespaces/default/configmaps?watch=true&timeoutSeconds=1&resourceVersion="+first.ResourceVersion)
		require.Contains(t, body, "too old resource version", "a watch must not skip the dropped events")
	}
}

// testEtcdCompactsItsLog relies on writeBurst. etcd drops the log in its memory when it writes a snapshot file.
func testEtcdCompactsItsLog(t *testing.T, in *stack.Instance) {
	snapshots, err := fs.Glob(os.DirFS(in.Dir), "kcp/etcd-server/member/snap/*.snap")
	require.NoError(t, err)
	require.NotEmpty(t, snapshots)
}
