package up

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/state"
)

// orphanVariable names a state folder in which the test binary holds kcp's lock until its input ends.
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
	withMounts := Flags{Given: map[string]string{"kcp-mounts": "true"}}
	for name, c := range map[string]struct {
		last    Settings
		adopted bool
	}{
		"the same":          {Settings{KCPBuild: "/opt/kcp"}, true},
		"the first release": {Settings{}, false},
		"another kcp":       {Settings{KCPBuild: "/opt/old"}, false},
		"other flags":       {Settings{KCPBuild: "/opt/kcp", Flags: withMounts}, false},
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
		config := Config{KCP: os.Args[0], KCPMounts: mounts, Progress: &progress}
		in := &instance{Config: config, settings: &Settings{}}
		require.Contains(t, in.kcpArgs(), fmt.Sprint("--feature-gates=WorkspaceMounts=", mounts))
		in.warnOfUnpatchedKCP()
		require.Contains(t, progress.String(), "lacks Slipway's security patches")
		require.Contains(t, progress.String(), warning)
	}
}

func TestKCPIsAskedUntilItIsReady(t *testing.T) {
	var requests atomic.Int32
	kcp := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/readyz", r.URL.Path)
		if requests.Add(1) == 1 {
			http.Error(w, "[-]etcd failed", http.StatusInternalServerError)
			return
		}
		fmt.Fprint(w, "ok")
	}))
	defer kcp.Close()
	require.NoError(t, waitForReadyz(t.Context(), &rest.Config{Host: kcp.URL}))
	require.EqualValues(t, 2, requests.Load())
}
