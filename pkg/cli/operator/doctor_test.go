package operator

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/cli/operator/internal/doctor"
	"slipway.dev/slipway/pkg/internal/state"
)

// checkSettings runs the doctor's check of a settings file, and returns its output and whether it has passed.
func checkSettings(t *testing.T, dir state.Dir, file string) (output string, passed bool) {
	var out strings.Builder
	d := &doctor.Doctor{Dir: dir, Out: &out, SettingsFile: file, LoadSettings: daemonConfigLoader(&pflag.FlagSet{})}
	d.CheckSettings(t.Context())
	return out.String(), d.Failures == 0
}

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
		"tls-cert-file: certificate.pem":   "must be given together",
		"max-boots: -1\nlisten: 127.0.0.1": "give a number above zero; --listen",
	} {
		report, passed := checkSettings(t, dir, settingsFile(t, content))
		assert.Contains(t, report, want)
		assert.Equal(t, strings.HasPrefix(want, "ok "), passed, report)
	}
	require.NoDirExists(t, string(dir))
}

func TestDoctorFindsAMistypedKeyFile(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	file := settingsFile(t, "installation-key-file: typo.key")
	report, passed := checkSettings(t, dir, file)
	require.True(t, passed, "a new host makes its key there")
	require.Contains(t, report, "note  settings: they name no kubeconfig")

	current := dir.Snapshots().KeyFile(state.SnapshotSettings{})
	require.NoError(t, os.WriteFile(current, nil, 0o600))
	report, _ = checkSettings(t, dir, file)
	require.Contains(t, report, "typo.key does not exist, and this host's key is "+current)
}

func TestDoctorsCommandLineWinsOverTheSettings(t *testing.T) {
	given := doctorCommand().Flags()
	require.NoError(t, given.Parse([]string{"--vault", "typed"}))
	config, _, err := daemonConfigLoader(given)(settingsFile(t, "vault: filed\nspares: 3"))
	require.NoError(t, err)
	require.Equal(t, "typed", config.Vault)
	require.Equal(t, 6, config.SleepingSpares)
}
