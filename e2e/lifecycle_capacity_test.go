//go:build e2e

package e2e

import (
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestSpares(t *testing.T) {
	parallel(t, 50*time.Second)
	host := stack.StartStandalone(t, shared, "--spares=1", "--max-spares=1", "--sleeping-spares=1", "--max-boots=1")
	w := host.Workspace(t)
	w.Secret("put", "db", "a=1").Run(t)
	spares := host.WaitForSpares(t, 1, 1)

	t.Log("the frozen spare is claimed first, with no further boot")
	w.Apply(t, stack.ClusterYAML("first", "{mount: false}"))
	first := w.Connect(t, "first")
	require.True(t, spares[first.ID()].Frozen, "it got %s, and the spares are %v", first.ID(), spares)

	t.Log("the sleeping spare is next, and further boots queue")
	second := w.Create(t, "second", "--mount=false", "--wait=false")
	require.Equal(t, "Asleep", spares[second.ID()].State, "it got %s, and the spares are %v", second.ID(), spares)
	createConcurrently(t, w, 3, "{mount: false, secrets: {enabled: false}}")
	w.Plugin("list", "-o", "wide").Retry(t, "waiting for its turn")
	w.Kubectl("delete", "clusters", "c0", "c1", "c2").Run(t)

	t.Log("each has its secrets, and its own authority")
	w.WaitForReady(t, "second", v1alpha1.ReasonServing)
	first.Apply(t, stack.ExternalSecretYAML("db", "db", "1h"))
	waitForSecretValue(t, first, "db", "a", "1")
	assert.Equal(t, 1, bootCount(t, host.Instance, first.ID()))
	assert.NotContains(t, readProc(t, host.PID(t, "slot", first.ID()), "cgroup"), "/spares/")
	createConfigMap(t, second, "mine")
	requireUnauthorized(t, withCertificateOf(t, first, second))

	w.Plugin("delete", "first").Run(t)
	requireNothingLeft(t, host.Instance, first.ID())
	assert.Empty(t, cgroupsOf(first.ID()))
}

func TestTheLimitOnAwakeClusters(t *testing.T) {
	parallel(t, 70*time.Second)
	host := stack.StartStandalone(t, shared, "--max-awake=1")
	w := host.Workspace(t)

	t.Log("a cluster that keeps failing gives up its permit")
	w.Apply(t, stack.ClusterYAML("broken", "{mount: false, apiServer: {featureGates: {NoSuchGate: true}}}"))
	w.WaitForReady(t, "broken", v1alpha1.ReasonControlPlaneFailed)
	a := w.CreateMinimal(t, "a", "--power=On")
	w.Kubectl("delete", "cluster", "broken").Run(t)

	t.Log("if no cluster may sleep, a new one says so, and waits")
	b := w.CreateMinimal(t, "b", "--wait=false")
	w.WaitForReady(t, "b", v1alpha1.ReasonHostFull, "none of them is idle")

	t.Log("an idle Auto cluster is put to sleep")
	w.Patch(t, "a", `{"power":"Auto"}`)
	w.WaitForReady(t, "b", v1alpha1.ReasonServing)
	watch := watchNamespaces(t, b.Login)
	waitForSleep(t, w, host.Instance, a)

	t.Log("a cluster in use is not, and a wake gets a 503")
	a.Kubectl("get", "--raw", "/api").Fails(t, "ServiceUnavailable", "as many clusters awake")
	watch.Body.Close()

	t.Log("none of that needs the provider")
	host.StopProvider(t)
	a.Kubectl("get", "--raw", "/api").Retry(t)
	waitForNoProcess(t, host.Instance, b.ID())

	t.Log("the front removes the cgroups of a keeper that it has started")
	stack.Kill(t, host.PID(t, "keeper", a.ID()))
	waitForNoCgroup(t, a.ID())
}

func TestTheMemoryLimit(t *testing.T) {
	parallel(t, 15*time.Second)
	host := stack.StartStandalone(t, shared, "--cluster-memory-mb=50")
	w := host.Workspace(t)
	id := w.CreateMinimal(t, "dev", "--wait=false").ID()
	w.WaitForReady(t, "dev", v1alpha1.ReasonControlPlaneFailed, "ran out of its 50 MB")
	hasCgroups := strings.Contains(doctor(t, host.Instance), "ok    memory limits")
	assert.Equal(t, hasCgroups, len(cgroupsOf(id)) > 0)

	t.Log("the cgroups of a killed keeper go, although the provider that started it has gone")
	host.StopProvider(t)
	stack.Kill(t, host.PID(t, "keeper", id))
	w.Patch(t, "dev", `{"power":"Off"}`)
	host.StartProvider(t)
	waitForNoCgroup(t, id)
}

// cgroupsOf returns the folders of a cluster's cgroups.
func cgroupsOf(id string) (dirs []string) {
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == id {
			dirs = append(dirs, path)
		}
		return nil // other tests' cgroups come and go
	})
	return dirs
}

func waitForNoCgroup(t *testing.T, id string) {
	t.Helper()
	stack.Eventually(t, "the cluster's cgroups to go", func() error {
		left := cgroupsOf(id)
		return stack.Expect(len(left) == 0, "%v are left", left)
	})
}
