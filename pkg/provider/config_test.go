package provider

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestCheckNamesTheFlagThatIsWrong(t *testing.T) {
	folder := t.TempDir()
	token, missing := filepath.Join(folder, "token"), filepath.Join(folder, "missing", "file")
	require.NoError(t, os.WriteFile(token, []byte("token"), 0o600))
	classes := filepath.Join(folder, "classes.yaml")
	require.NoError(t, os.WriteFile(classes, []byte(`classes:
  - {name: far, driver: exec, command: [sh], cpu: 1, memory: 1Gi, maxMachines: 1}
  - {name: near, driver: local, cpu: 1, memory: 1Gi, maxMachines: 1}
`), 0o600))
	externalVault := func(address string) func(*Config) {
		return func(c *Config) { c.VaultAddress, c.VaultTokenFile = address, token }
	}
	for want, edit := range map[string]func(*Config){
		"":                                func(*Config) {},
		`--public-address "0.0.0.0:1"`:    func(c *Config) { c.PublicAddress = "0.0.0.0:1" },
		`--public-address "a:70000"`:      func(c *Config) { c.PublicAddress = "a:70000" },
		`--public-address "a:0"`:          func(c *Config) { c.PublicAddress = "a:0" },
		"--domain":                        func(c *Config) { c.Domain = "*.example.com" },
		"--kubeconfig-lifetime 9s is too": func(c *Config) { c.KubeconfigLifetime = 9 * time.Second },
		"--certificate-lifetime 29s is":   func(c *Config) { c.CertificateLifetime = 29 * time.Second },
		"--k3s-gc-percent is 801":         func(c *Config) { c.K3sGCPercent = 801 },
		"--max-rolls is -1":               func(c *Config) { c.MaxRolls = -1 },
		"--external-secrets-crds":         func(c *Config) { c.ExternalSecretsCRDs = missing },
		"--retention":                     func(c *Config) { c.Snapshots.Retention = -1 },
		"--snapshot-store:":               func(c *Config) { c.Snapshots.Store = missing },
		"is for a bucket":                 func(c *Config) { c.Snapshots.CredentialsFile = token },
		"--installation-key-file:":        func(c *Config) { c.Snapshots.KeyFile = token },
		"cannot be made":                  func(c *Config) { c.Snapshots.KeyFile = missing },
		"needs a server":                  func(c *Config) { c.Datastores.Default = v1alpha1.DatastorePostgres },
		`--datastore "etcd"`:              func(c *Config) { c.Datastores.Default = "etcd" },
		"no cluster can have nodes":       func(c *Config) { c.Nodes.Manifests = folder },
		"--node-address":                  func(c *Config) { c.Nodes.Address = "127.0.0.1" },
		`--node-ports "2-1"`:              func(c *Config) { c.Nodes = Nodes{Address: "203.0.113.7", Ports: "2-1"} },
		`--node-ports "1"`:                func(c *Config) { c.Nodes = Nodes{Address: "203.0.113.7", Ports: "1"} },
		"are for an external server":      func(c *Config) { c.VaultTokenFile = token },
		"is not a URL":                    externalVault("ftp://vault.invalid"),
		"in the clear":                    externalVault("http://vault.invalid"),
		"share a vault server":            func(c *Config) { c.Host.PeerAddress = "a.invalid:7443" },
		`class "near" has the local driver`: func(c *Config) {
			c.Nodes = Nodes{Address: "203.0.113.7", ClassesFile: classes}
		},
		"share their snapshots": func(c *Config) {
			externalVault("http://127.0.0.1:8200")(c)
			c.Host.PeerAddress = "a.invalid:7443"
		},
	} {
		config := Config{StateDir: filepath.Join(folder, "state"), PublicAddress: "slipway.invalid:7443"}
		edit(&config)
		if want == "" {
			require.NoError(t, config.Check(t.Context()))
		} else {
			require.ErrorContains(t, config.Check(t.Context()), want)
		}
		require.NoDirExists(t, config.StateDir)
	}
}

func TestSnapshotSettingsLastUntilTheyAreReplaced(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	previous := state.SnapshotSettings{Store: "/not/mounted", KeyFile: "/not/there"}
	require.NoError(t, state.Write(dir.Snapshots().SettingsFile(), &previous))
	settings, err := Snapshots{}.settings(t.Context(), dir)
	require.NoError(t, err)
	require.Equal(t, previous, settings)

	link := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(dir.Snapshots().Dir(), link))
	settings, err = Snapshots{Store: link}.settings(t.Context(), dir)
	require.NoError(t, err)
	require.Empty(t, settings.Store, "an upload to the state folder itself would delete the only copy")
}
