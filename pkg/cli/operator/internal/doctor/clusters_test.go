package doctor

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/cli/operator/internal/inventory"
	"slipway.dev/slipway/pkg/internal/health/hoststatus"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestProcessesThatHangAreFound(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	for _, socket := range []string{dir.HealthSocket(), dir.FrontMetricsSocket()} {
		frozen, err := fdpass.ListenStream(socket)
		require.NoError(t, err)
		t.Cleanup(func() { frozen.Close() })
	}
	var out strings.Builder
	d := &Doctor{Dir: dir, Out: &out}
	d.checkProcesses(t.Context(), &inventory.Host{Processes: []inventory.Process{
		{Role: state.RoleProvider, PID: os.Getpid()},
		{Role: state.RoleFront, PID: os.Getpid()},
	}})
	require.Equal(t, 2, d.Failures)
	for _, role := range []string{"provider", "front"} {
		require.Contains(t, out.String(), fmt.Sprintf("FAIL  %[1]s process: the %[1]s does not answer: "+
			"nothing came in 2s: unless the host is overloaded, run kill -9 %d", role, os.Getpid()))
	}
}

func TestMissingProcesses(t *testing.T) {
	for name, c := range map[string]struct {
		host     inventory.Host
		failures int
		want     string
	}{
		"a stopped host": {inventory.Host{}, 0, ""},
		"under up":       {inventory.Host{Supervisor: 1}, 3, "FAIL  kcp process: it does not run, though slipway up"},
		"without up": {
			inventory.Host{Processes: []inventory.Process{{Role: state.RoleKeeper, PID: 1}}},
			2, "FAIL  front process: it does not run: start slipway front",
		},
	} {
		var out strings.Builder
		d := &Doctor{Dir: "/state", Out: &out}
		d.checkProcesses(t.Context(), &c.host)
		assert.Equal(t, c.failures, d.Failures, name)
		assert.Contains(t, out.String(), c.want, name)
	}
}

func TestEachClusterStateGetsItsAdvice(t *testing.T) {
	for clusterState, want := range map[keeperlink.State]string{
		keeperlink.Ready:                 `^$`,
		keeperlink.Asleep:                `^$`,
		keeperlink.State(state.Orphaned): `^warn  cluster id \(dev in root:a\): why\n$`,
		hoststatus.Fenced:                `^FAIL .*: why\n$`,
		keeperlink.DataMissing:           `^FAIL .*: why: put the data back in /state/`,
		keeperlink.Failed:                `^FAIL .*: Failed why: see /state/.*keeper`,
	} {
		var out strings.Builder
		d := &Doctor{Dir: "/state", Out: &out}
		d.checkCluster(inventory.Cluster{
			ID: "id", Name: "dev", Workspace: "root:a", State: clusterState, Message: "why",
		})
		assert.Regexp(t, want, out.String())
	}
}
