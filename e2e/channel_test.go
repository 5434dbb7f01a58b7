//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestClustersFollowTheirChannel(t *testing.T) {
	t.Parallel()
	host := newOwnHost(t, "root:channels")
	host.install(t, "--allow-bind", "alice-team")
	host.front(t)
	k3s, err := stack.Component("k3s")
	stack.Must(t, err)
	file := filepath.Join(t.TempDir(), "catalog.yaml")
	publish := func(version string, paused bool) {
		t.Helper()
		stack.Must(t, os.WriteFile(file, fmt.Appendf(nil, "versions: [{version: %s, binary: %q}, {version: %s, binary: %q}]\nchannels: [{name: stable, version: %s, paused: %t}]",
			stable, k3s, newer, filepath.Join(shared.Dir, "k3s", newer, "k3s"), version, paused), 0o600))
	}
	publish(stable, false)
	flags := []string{"--catalog", file, "--pause-after=1", "--max-rolls=2"}
	stopProvider := host.provider(t, flags...)
	w := host.workspace(t)
	shows := func(text string) {
		t.Helper()
		stack.Eventually(t, "the catalogue", func() error {
			shown := strings.Join(strings.Fields(w.Kubectl("slipway", "catalog").Run(t)), " ")
			return stack.Holds(strings.HasSuffix(shown, text), "it is %s", shown)
		})
	}
	shows(stable + " stable " + newer + " <none>")
	awake, sleeper := w.Create(t, "awake", "--secrets=false"), w.Create(t, "sleeper", "--secrets=false")
	external := w.Create(t, "external", "--secrets=false", "--update-policy=External")
	for _, name := range []string{"sleeper", "external"} {
		w.Kubectl("slipway", "sleep", name).Run(t)
	}
	upToDate := func(name, reason string) { t.Helper(); w.AwaitReason(t, name, v1alpha1.ConditionUpToDate, reason) }

	t.Log("a paused channel moves nobody, and a provider's restart rolls and wakes nothing")
	publish(newer, true)
	shows("the operator has paused it)")
	stopProvider()
	host.provider(t, flags...)
	w.Patch(t, "awake", `{"idleTimeout":"1h"}`)
	upToDate("awake", v1alpha1.ReasonCurrent)
	for _, c := range []stack.Cluster{awake, sleeper, external} {
		if n := starts(t, host.Instance, c.ID()); n != 1 {
			t.Errorf("%s has started %d times", c.Name, n)
		}
	}

	t.Log("a version that does not come up pauses its channel, and is taken back")
	pid := host.PID(t, "slot", awake.ID())
	publish(newer, false)
	stack.Eventually(t, "the new slot", func() error {
		pids := host.Status(t).PIDs("slot", awake.ID())
		if len(pids) == 2 {
			stack.Kill(t, pids[1])
		}
		return stack.Holds(len(pids) == 2, "there are %v", pids)
	})
	shows("did not come up in 1 of the workspaces)")
	upToDate("awake", v1alpha1.ReasonCurrent)
	upToDate("sleeper", v1alpha1.ReasonCurrent)
	if host.PID(t, "slot", awake.ID()) != pid {
		t.Error("the old slot has ended")
	}

	t.Log("resumed, it moves an awake cluster now, and a sleeping one at its next wake")
	publish(newer, true)
	shows("the operator has paused it)")
	publish(newer, false)
	w.Await(t, "jsonpath={.status.version}="+newer, "cluster", "awake")
	upToDate("sleeper", v1alpha1.ReasonAtNextWake)
	if starts(t, host.Instance, sleeper.ID()) != 1 {
		t.Error("it was woken")
	}
	stack.Contains(t, sleeper.Kubectl("get", "--raw", "/version").Run(t), newer)
	stack.Contains(t, external.Kubectl("get", "--raw", "/version").Run(t), stable)
}
