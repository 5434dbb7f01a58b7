package up

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/state"
)

// orphanVariable makes the test binary hold kcp's lock in that state folder, until its input ends.
const orphanVariable = "SLIPWAY_TEST_ORPHAN"

func TestMain(m *testing.M) {
	dir := os.Getenv(orphanVariable)
	if dir == "" {
		os.Exit(m.Run())
	}
	if lock, err := state.Dir(dir).AcquireRole(state.RoleKCP); err == nil {
		fmt.Println("running")
		_, _ = io.Copy(io.Discard, os.Stdin)
		lock.Close()
	}
}

func startOrphan(t *testing.T, dir state.Dir) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), orphanVariable+"="+string(dir))
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // a signal ends it
	require.True(t, bufio.NewScanner(out).Scan())
}

func TestKCPIsAdoptedOnlyWithTheSameBuildAndFlags(t *testing.T) {
	for name, c := range map[string]struct {
		last    settings
		adopted bool
	}{
		"the same":           {settings{KCPBuild: "/opt/kcp"}, true},
		"an earlier release": {settings{}, false},
		"another kcp":        {settings{KCPBuild: "/opt/old"}, false},
		"other flags":        {settings{KCPBuild: "/opt/kcp", Flags: Flags{Given: map[string]string{"kcp-mounts": "true"}}}, false},
	} {
		dir, err := state.Open(t.TempDir())
		require.NoError(t, err)
		startOrphan(t, dir)
		in := &instance{Config: Config{KCP: "/opt/kcp"}, dir: dir, settings: &c.last}
		require.NoError(t, in.stopOutdated(t.Context()), name)
		require.Equal(t, c.adopted, dir.IsRunning(state.RoleKCP), name)
		require.Equal(t, "/opt/kcp", in.settings.KCPBuild, name)
	}
}

func TestAnUnpatchedKCPHasMountsOnlyOnRequest(t *testing.T) {
	for mounts, warning := range map[bool]string{false: "mounts are off", true: "any address"} {
		var progress strings.Builder
		in := &instance{Config: Config{KCP: os.Args[0], KCPMounts: mounts, Progress: &progress}, settings: &settings{}}
		require.Contains(t, in.kcpArgs(), fmt.Sprint("--feature-gates=WorkspaceMounts=", mounts))
		in.warnOfUnpatchedKCP()
		require.Contains(t, progress.String(), "lacks Slipway's security patches")
		require.Contains(t, progress.String(), warning)
	}
}
