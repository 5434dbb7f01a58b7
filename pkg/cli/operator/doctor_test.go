package operator

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestDoctorChecksTheValuesOfSettings(t *testing.T) {
	dir := state.Dir(filepath.Join(t.TempDir(), "state"))
	for content, want := range map[string]string{
		"spares: 2\nport: 8000":            "ok    settings",
		"public-address: 0.0.0.0:7443":     "is not a host:port that users can dial",
		"k3s-gc-percent: 5":                "from 10 to 800",
		"retention: -1h":                   "--retention cannot be negative",
		"kubeconfig: missing":              "--kubeconfig: ",
		"installation-key-file: no/k.key":  "cannot be made",
		"datastore: Postgres":              "needs a server",
		"vault-token-file: token":          "give its --vault-address",
		"peer-address: 127.0.0.1:1":        "share a vault server",
		"node-address: nowhere":            "is not an IPv4 address",
		"listen: 127.0.0.1:70000":          "--listen 127.0.0.1:70000",
		"tls-cert-file: certificate.pem":   "need each other",
		"max-boots: -1\nlisten: 127.0.0.1": "give a number above zero; --listen",
	} {
		var report strings.Builder
		d := &doctor{out: &report}
		d.settings(t.Context(), settingsFile(t, content), &pflag.FlagSet{}, dir)
		assert.Contains(t, report.String(), want)
		assert.Equal(t, strings.HasPrefix(want, "ok "), d.faults == 0, report.String())
	}
	require.NoDirExists(t, string(dir))
}

func TestDoctorFindsAMistypedKeyFile(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	var report strings.Builder
	d, file := &doctor{out: &report}, settingsFile(t, "installation-key-file: typo.key")
	d.settings(t.Context(), file, &pflag.FlagSet{}, dir)
	require.Zero(t, d.faults, "a new host makes its key there")
	require.Contains(t, report.String(), "note  settings: they name no kubeconfig")

	current := dir.Snapshots().KeyFile(state.SnapshotSettings{})
	require.NoError(t, os.WriteFile(current, nil, 0o600))
	d.settings(t.Context(), file, &pflag.FlagSet{}, dir)
	require.Contains(t, report.String(), "typo.key does not exist, and this host's key is "+current)
}

func TestDoctorsCommandLineWinsOverTheSettings(t *testing.T) {
	given := doctorCommand().Flags()
	require.NoError(t, given.Parse([]string{"--vault", "typed"}))
	config, _, err := readDaemons(settingsFile(t, "vault: filed\nspares: 3"), given)
	require.NoError(t, err)
	require.Equal(t, "typed", config.Vault)
	require.Equal(t, 6, config.SleepingSpares)
}

func TestDoctorFindsProcessesThatHang(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	for _, socket := range []string{dir.HealthSocket(), dir.FrontMetricsSocket()} {
		frozen, err := fdpass.ListenStream(socket)
		require.NoError(t, err)
		t.Cleanup(func() { frozen.Close() })
	}
	var report strings.Builder
	d := &doctor{out: &report}
	d.processes(t.Context(), dir, &hostStatus{Processes: []processStatus{{Role: state.RoleProvider, PID: os.Getpid()}, {Role: state.RoleFront, PID: os.Getpid()}}})
	require.Equal(t, 2, d.faults)
	for _, role := range []string{"provider", "front"} {
		require.Contains(t, report.String(), fmt.Sprintf("FAIL  %[1]s process: the %[1]s does not answer: nothing came in 2s: unless the host is overloaded, run kill -9 %d", role, os.Getpid()))
	}
}
