//go:build e2e

package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/e2e/internal/stack"
)

// TestRobustnessAcrossHosts lets a cluster on PostgreSQL fail over while it is in light sleep.
func TestRobustnessAcrossHosts(t *testing.T) {
	parallel(t, 70*time.Second)
	f := startFailoverTest(t, "root:robustness")
	c := startRecording(t, f.w, f.c)
	// Each function takes a host away, and returns the function that brings it back.
	losses := []func(*stack.Host) (undo func()){
		func(host *stack.Host) func() { // the frozen slot outlives the failover, and a request then tries to wake it
			host.StopProvider(t)
			return func() {
				slot := host.PID(t, "slot", c.ID())
				require.Error(t, host.Through(t, c.Login).GetJSON(t, configMapsPath+"?resourceVersion=0", nil))
				stack.WaitForExit(t, slot)
				host.Start(t)
			}
		},
		func(host *stack.Host) func() { return host.Freeze(t) },
		func(host *stack.Host) func() {
			host.Kill(t)
			return func() { host.Start(t) }
		},
	}

	const faultsPerRound = 30
	for round := range max(1, *faultCount/faultsPerRound) {
		waitForWrites(t, c)
		first, second := hostOf(t, f.w, "dev", f.a, f.b)
		f.operator.Wait(t, "jsonpath={.status.phase}=Ready", "host", second.Name)
		resumeClients := c.freeze(t, first.Instance)
		undo := losses[round%len(losses)](first)
		waitForPlacement(t, f.w, "dev", second)
		t.Logf("round %d: it has failed over to %s", round+1, second.Name)

		waitForConfigMap(t, second.Through(t, c.Login), "kube-root-ca.crt")
		if round%2 == 1 { // the clients' requests race the return of the host
			resumeClients()
		}
		undo()
		resumeClients()
		waitForLocalCopyGone(t, first, f.c)
	}
	waitForWrites(t, c)
	c.check(t, f.a.Instance)
}
