package resources

import (
	"os/exec"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

// The e2e tests, which run as root, cover the cgroup freezer.
func TestFreezingWithoutACgroup(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "60")
	require.NoError(t, child.Start())
	process, err := procfs.NewProc(child.Process.Pid)
	require.NoError(t, err)
	waitForState := func(want string) {
		t.Helper()
		require.Eventually(t, func() bool {
			stat, err := process.Stat()
			return err == nil && stat.State == want
		}, 10*time.Second, time.Millisecond)
	}
	freezer := Freezer{&Limiter{desired: latest.New(&state.Cluster{})}}

	thaw, err := freezer.Freeze(child.Process.Pid)
	require.NoError(t, err)
	waitForState("T")
	require.NoError(t, thaw())
	waitForState("S")

	thaw, err = freezer.Freeze(child.Process.Pid)
	require.NoError(t, err)
	require.NoError(t, child.Process.Kill())
	require.EqualError(t, child.Wait(), "signal: killed")
	require.Error(t, thaw())

	_, err = freezer.Freeze(0)
	require.Error(t, err, "that would stop the keeper itself")
}
