package local

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestAMachineThatIsSlowToStopHoldsUpNoOther(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		slow, other := driver.Request{Name: "slow"}, driver.Request{Name: "other"}
		d, dir := driverWith(t, slow, other), t.TempDir()
		// A file keeps a folder from being removed, as a process does a cgroup.
		busy := filepath.Join(dir, "busy")
		require.NoError(t, writeFile(busy, "", 0o600))
		m := &machine{Request: slow, Cgroups: []cgroup{{Dir: dir}}}
		require.NoError(t, state.Write(d.Dir.Path(machinesDir, slow.Name, machineFile), m))

		destroyed := make(chan error, 1)
		go func() { destroyed <- d.Destroy(t.Context(), slow) }()
		synctest.Wait()
		began := time.Now()
		require.NoError(t, d.Destroy(t.Context(), other))
		require.Zero(t, time.Since(began))

		require.NoError(t, os.Remove(busy))
		require.NoError(t, <-destroyed)
	})
}
