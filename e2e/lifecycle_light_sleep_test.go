//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
	"slipway.dev/slipway/internal/pgtest"
)

// lightSleepTest is a cluster that holds the ConfigMap "kept".
type lightSleepTest struct {
	w    stack.Workspace
	host *stack.Instance
	c    stack.Cluster
}

// freeze wakes the cluster, puts it into light sleep, and returns the pid of its k3s.
func (l lightSleepTest) freeze(t *testing.T) (slot int) {
	t.Helper()
	requireConfigMap(t, l.c.Login, "kept")
	l.w.Plugin("sleep", l.c.Name).Run(t)
	return waitForLightSleep(t, l.w, l.host, l.c)
}

// requireThaw checks that the next request is served by the k3s that was frozen, and that its controllers act.
func (l lightSleepTest) requireThaw(t *testing.T, slot int, namespace string) {
	t.Helper()
	require.True(t, l.host.Status(t).Cluster(l.c.ID()).Frozen, "it is no longer frozen")
	requireConfigMap(t, l.c.Login, "kept")
	requireControllersAct(t, l.c, namespace)
	l.w.WaitForReady(t, l.c.Name, v1alpha1.ReasonServing)
	require.Equal(t, slot, l.host.PID(t, "slot", l.c.ID()))
}

func TestLightSleep(t *testing.T) {
	parallel(t, 110*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	l := lightSleepTest{w, shared, w.Create(t, "dev", "--mount=false")}
	createConfigMap(t, l.c, "kept")

	t.Run("it uses no processor time, and a thaw boots nothing", l.testIdleCost)
	t.Run("a revocation applies, and a refused caller thaws nothing", func(t *testing.T) {
		viewer := newCredential(t, w, "viewer", "dev", "role: view")
		slot := l.freeze(t)
		w.Kubectl("delete", "credential", "viewer").Run(t)
		requireUnauthorized(t, viewer)
		requireUnauthorized(t, l.c.WithToken(t, "rubbish"))
		require.NoError(t, l.c.GetJSON(t, "/readyz", nil))
		l.requireThaw(t, slot, "revoked")
	})
	t.Run("External Secrets stops, and the waking read gets a Secret's new value", l.testSecrets)
	t.Run("a snapshot leaves it frozen, and a restore replaces it", func(t *testing.T) {
		slot := l.freeze(t)
		w.Plugin("snapshot", "dev", "frozen").Run(t)
		l.requireThaw(t, slot, "later")
		createConfigMap(t, l.c, "later")
		l.freeze(t)
		w.Plugin("restore", "dev", "frozen").Run(t)
		assert.False(t, stack.Alive(slot))
		requireNoConfigMap(t, l.c.Login, "later")
	})
	t.Run("killing its keeper ends its k3s, and loses nothing", func(t *testing.T) {
		createConfigMap(t, l.c, "last")
		slot := l.freeze(t)
		stack.Kill(t, shared.PID(t, "keeper", l.c.ID()))
		stack.WaitForExit(t, slot)
		w.WaitForReady(t, "dev", v1alpha1.ReasonAsleep, "deep sleep")
		requireConfigMap(t, l.c.Login, "last")
	})
	t.Run("an upgrade ends it, and a k3s without Slipway's patches can be frozen too", func(t *testing.T) {
		slot := l.freeze(t)
		w.Patch(t, "dev", `{"version":"`+newer+`"}`)
		stack.WaitForExit(t, slot)
		l.requireThaw(t, l.freeze(t), "stock")
		assert.Equal(t, newer, w.Get(t, "dev").Status.Version)
	})
	t.Run("a deletion leaves nothing", func(t *testing.T) {
		l.freeze(t)
		pids := shared.ClusterPIDs(t, l.c.ID())
		w.Plugin("delete", "--purge", "dev").Run(t)
		requireNothingLeft(t, shared, l.c.ID(), pids...)
		waitForNoCgroup(t, l.c.ID())
	})
}

func (l lightSleepTest) testIdleCost(t *testing.T) {
	slot := l.freeze(t)
	l.w.WaitForReady(t, "dev", v1alpha1.ReasonAsleep, "light sleep")
	if strings.Contains(doctor(t, shared), "frozen with the cgroup freezer") {
		assert.Contains(t, readProc(t, slot, "cgroup"), l.c.ID()+"/slot")
	}

	// The keeper's last tasks end a moment after the freeze. An awake keeper uses some 50 ms in this time.
	others := shared.ClusterPIDs(t, l.c.ID())[:2]
	slotBefore := stack.CPUTime(t, slot)
	stack.Eventually(t, "the keeper to be quiet", func() error {
		before := stack.CPUTime(t, others...)
		<-time.After(6 * time.Second) // longer than the period of any of the keeper's tasks
		used := stack.CPUTime(t, others...) - before
		return stack.Expect(used < 2*time.Millisecond, "it has used %s", used)
	})
	assert.Equal(t, slotBefore, stack.CPUTime(t, slot))
	l.requireThaw(t, slot, "thawed")
}

func (l lightSleepTest) testSecrets(t *testing.T) {
	l.w.Secret("put", "db", "a=1").Run(t)
	l.c.Apply(t, stack.ExternalSecretYAML("db", "db", "1s"))
	waitForSecretValue(t, l.c, "db", "a", "1")
	slot := l.freeze(t)
	shared.WaitForPIDs(t, "eso", l.c.ID(), 0)
	l.w.Secret("put", "db", "a=2").Run(t)
	<-time.After(2 * time.Second) // until the Secret is overdue

	requireFreshSecret(t, l.c.Login, "2")
	assert.Equal(t, slot, shared.PID(t, "slot", l.c.ID()))
	l.c.Kubectl("delete", "externalsecret", "db").Run(t)
}

func TestLightSleepOnPostgres(t *testing.T) {
	parallel(t, 70*time.Second)
	server := pgtest.Start(t)
	host := stack.StartStandalone(t, shared, "--postgres-url-file", server.URLFile(t))
	w := host.Workspace(t)
	l := lightSleepTest{w, host.Instance, w.CreateMinimal(t, "dev", "--datastore=Postgres")}
	createConfigMap(t, l.c, "kept")

	t.Log("a frozen cluster keeps no connection, and so no lock")
	slot := l.freeze(t)
	stack.Eventually(t, "the connections to end", func() error {
		open := server.Query(t, "SELECT state FROM pg_stat_activity WHERE usename = '"+databaseOf(l.c)+"'")
		return stack.Expect(len(open) == 0, "there are %v", open)
	})

	t.Log("it outlasts restarts of the server and of the provider")
	server.Stop(t, pgtest.Immediate)
	server.Restart(t)
	host.RestartProvider(t)
	w.WaitForReady(t, "dev", v1alpha1.ReasonAsleep, "light sleep")
	l.requireThaw(t, slot, "thawed")

	t.Log("after --light-sleep, its processes end")
	l.freeze(t)
	host.RestartProvider(t, "--light-sleep=2s")
	waitForSleep(t, w, host.Instance, l.c)
	requireConfigMap(t, l.c.Login, "kept")
}
