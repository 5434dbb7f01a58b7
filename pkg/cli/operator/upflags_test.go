package operator

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/operator/internal/hostsettings"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/up"
)

// startUp runs the flag handling of "up", and returns the flags that its processes would get.
func startUp(t *testing.T, dir state.Dir, args ...string) (map[string]string, error) {
	t.Helper()
	root := rootCommand()
	root.SilenceErrors, root.SilenceUsage = true, true
	cmd, _, err := root.Find([]string{"up"})
	require.NoError(t, err)
	effective := map[string]string{}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		unset, err := cmd.Flags().GetStringSlice(unsetFlag)
		require.NoError(t, err)
		flags, err := recallFlags(cmd.Flags(), dir, unset)
		if err != nil {
			return err
		}
		for _, names := range []map[string]string{flags.Given, flags.FromFile} {
			for name := range names {
				effective[name] = cmd.Flags().Lookup(name).Value.String()
			}
		}
		require.Equal(t, string(dir), cmd.Flags().Lookup("state-dir").Value.String())
		return state.Write(dir.Path("up.json"), &map[string]up.Flags{"flags": flags.Flags})
	}
	require.NoError(t, cmd.Flags().Lookup("state-dir").Value.Set(string(dir)))
	root.SetArgs(append([]string{"up"}, args...))
	return effective, root.Execute()
}

func mustStartUp(t *testing.T, dir state.Dir, args ...string) map[string]string {
	t.Helper()
	effective, err := startUp(t, dir, args...)
	require.NoError(t, err)
	return effective
}

func TestUpRemembersItsFlagsUntilTheyAreUnset(t *testing.T) {
	dir, here := state.Dir(t.TempDir()), t.TempDir()
	t.Chdir(here)
	mustStartUp(t, dir, "--detach", "--local-nodes", "--max-awake=3",
		"--egress-allow=10.1.0.0/16", "--egress-allow=10.2.0.7",
		"--host-labels=zone=a,disk=ssd", "--catalog=a #1, $b.yaml", "--k3s=k3s-new")
	t.Chdir(t.TempDir())
	want := map[string]string{
		"local-nodes": "true", "max-awake": "3",
		"egress-allow": "10.1.0.0/16,10.2.0.7/32", "host-labels": "disk=ssd,zone=a",
		"catalog": filepath.Join(here, "a #1, $b.yaml"), "k3s": "k3s-new",
	}
	require.Equal(t, want, mustStartUp(t, dir))

	want["egress-allow"] = "10.9.0.0/16" // a flag replaces the whole list
	delete(want, "local-nodes")
	delete(want, "max-awake")
	require.Equal(t, want, mustStartUp(t, dir, "--egress-allow=10.9.0.0/16", "--unset=local-nodes,max-awake"))
	require.Equal(t, want, mustStartUp(t, dir, "--unset=local-nodes"))

	for line, message := range map[string]string{
		"--unset=local-node":                "not a setting",
		"--unset=state-dir":                 "not a setting",
		"--unset=local-nodes --local-nodes": "remove it there",
	} {
		_, err := startUp(t, dir, strings.Fields(line)...)
		require.ErrorContains(t, err, message, line)
	}
}

func TestUpRemembersASettingsFileByItsPath(t *testing.T) {
	dir := state.Dir(t.TempDir())
	mustStartUp(t, dir, "--spares=5", "--max-boots=2")
	file := settingsFile(t, "spares: 3\nmax-awake: 4\nmax-rolls: 1\n")
	want := map[string]string{"config": file, "spares": "3", "max-boots": "2", "max-awake": "4", "max-rolls": "7"}
	require.Equal(t, want, mustStartUp(t, dir, "--config", file, "--max-rolls=7"))
	require.Equal(t, want, mustStartUp(t, dir))

	require.NoError(t, os.WriteFile(file, []byte("spares: 2\nstate-dir: elsewhere\n"), 0o600))
	want["spares"] = "2"
	delete(want, "max-awake")
	require.Equal(t, want, mustStartUp(t, dir))
	var printed strings.Builder
	require.NoError(t, printSettings(&printed, dir))
	require.Contains(t, printed.String(), "  --max-rolls=7\n  --spares=2   (from --config)\n")

	_, err := startUp(t, dir, "--unset=spares")
	require.ErrorContains(t, err, "the settings file sets it")
	require.NoError(t, os.Remove(file))
	_, err = startUp(t, dir)
	require.ErrorContains(t, err, "remembered from the last start: --config")
	require.Equal(t, map[string]string{"max-boots": "2", "max-rolls": "7"}, mustStartUp(t, dir, "--unset=config"))
}

func TestAnEmptyListInASettingsFileReplacesARememberedOne(t *testing.T) {
	dir, file := state.Dir(t.TempDir()), settingsFile(t, "egress-allow: []\n")
	mustStartUp(t, dir, "--egress-allow=10.1.0.0/16")
	require.Equal(t, map[string]string{"config": file}, mustStartUp(t, dir, "--config", file))
	require.Equal(t, map[string]string{"config": file}, mustStartUp(t, dir))
}

func TestAFolderOfTheFirstReleaseKeepsItsSettings(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	for name, data := range map[string]string{
		"up.json":        `{"port": 7001, "kcpPort": 7002}`,
		"host.json":      `{"name": "first"}`,
		"snapshots.json": `{"store": "s3://bucket/a", "credentialsFile": "/etc/bucket.env", "keyFile": "/etc/key"}`,
		"postgres.json":  `{"urlFile": "/etc/postgres.url"}`,
	} {
		require.NoError(t, os.WriteFile(dir.Path(name), []byte(`{"format": 1, "data": `+data+`}`), 0o600))
	}
	settings := func() []string {
		var printed strings.Builder
		require.NoError(t, printSettings(&printed, dir))
		_, lines, _ := strings.Cut(printed.String(), "\n")
		return strings.Fields(strings.ReplaceAll(lines, "'", ""))
	}
	require.Equal(t, []string{
		"--host-name=first", "--installation-key-file=/etc/key", "--kcp-port=7002", "--port=7001",
		"--postgres-url-file=/etc/postgres.url",
		"--snapshot-credentials-file=/etc/bucket.env", "--snapshot-store=s3://bucket/a",
	}, settings())

	cluster := &state.Cluster{ID: state.NewID(), Datastore: v1alpha1.DatastorePostgres}
	require.NoError(t, dir.Create(cluster, &state.Keys{}))
	for name, message := range map[string]string{
		"port":                      "kubeconfigs name this port",
		"--snapshot-key-file":       "copy that to",
		"snapshot-credentials-file": "unset snapshot-store first",
		"postgres-url-file":         string(cluster.ID),
	} {
		_, err := runCommand(t, "up", "--state-dir", string(dir), "--unset="+name)
		require.ErrorContains(t, err, message, name)
	}

	require.NoError(t, dir.Remove(cluster.ID))
	before := settings()
	all := []string{"host-name", "snapshot-store", "snapshot-credentials-file", "postgres-url-file"}
	spare := &state.Cluster{ID: state.NewID(), Datastore: v1alpha1.DatastorePostgres, Lifecycle: state.Spare}
	require.NoError(t, dir.Create(spare, &state.Keys{}))
	passes := func() error { return nil }
	require.ErrorContains(t, hostsettings.Unset(dir, all, passes), "--unset datastore")
	require.NoError(t, dir.Remove(spare.ID))
	require.ErrorIs(t, hostsettings.Unset(dir, all, func() error { return os.ErrInvalid }), os.ErrInvalid)
	require.Equal(t, before, settings(), "a start that is refused unsets nothing")

	require.NoError(t, hostsettings.Unset(dir, all, passes))
	require.Equal(t, []string{"--installation-key-file=/etc/key", "--kcp-port=7002", "--port=7001"}, settings())
}

func TestWhatIsDeletedIsKeptForAWeek(t *testing.T) {
	for _, cmd := range []*cobra.Command{upCommand(), providerCommand()} {
		require.Equal(t, "168h0m0s", cmd.Flags().Lookup("retention").DefValue, cmd.Name())
	}
}
