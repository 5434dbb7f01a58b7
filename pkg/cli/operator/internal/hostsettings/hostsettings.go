// Package hostsettings reads and unsets the flags that a host stores in files of their own, with or without
// "slipway up". A setting is named by its flag.
package hostsettings

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
	"slipway.dev/slipway/pkg/up"
)

// StoredCopy is the value of a flag whose file was copied into the state folder, and whose path is not kept.
const StoredCopy = "(stored in the state folder)"

// defaultKeyFiles holds the name, in the state folder, that each key has by default.
var defaultKeyFiles = map[string]string{"installation-key-file": "snapshot.key", "vault-key-file": "vault.key"}

// Read returns every host setting. The value of a setting that has its default is "". So is the value of a setting
// whose file cannot be read: the process that needs the file reports that.
func Read(dir state.Dir) map[string]string {
	upSettings, _ := up.ReadSettings(dir)
	host, _ := state.ReadOrZero[state.Host](dir.HostFile())
	snapshots, _ := dir.Snapshots().Settings()
	postgres, _ := state.ReadOrZero[state.PostgresSettings](dir.PostgresSettingsFile())
	vault, _ := state.ReadOrZero[state.VaultServer](dir.VaultFile())
	external := cmp.Or(dir.ExternalVault(), &state.VaultServer{})

	values := map[string]string{
		"port":                      formatPort(upSettings.Port),
		"kcp-port":                  formatPort(upSettings.KCPPort),
		"host-name":                 host.Name,
		"snapshot-store":            snapshots.Store,
		"snapshot-credentials-file": snapshots.CredentialsFile,
		"installation-key-file":     snapshots.KeyFile,
		"postgres-url-file":         postgres.URLFile,
		"vault-key-file":            vault.KeyFile,
		"vault-address":             external.URL,
		"vault-token-file":          external.TokenFile,
		"vault-ca-file":             "",
	}
	if external.CA != "" {
		values["vault-ca-file"] = StoredCopy
	}
	for name, file := range defaultKeyFiles {
		if values[name] == dir.Path(file) {
			values[name] = ""
		}
	}
	return values
}

func formatPort(port uint16) string {
	if port == 0 {
		return ""
	}
	return fmt.Sprint(port)
}

// Unset returns the named settings to their defaults, and then calls check. If either fails, every setting stays as it
// was. Names that are not host settings are ignored.
func Unset(dir state.Dir, names []string, check func() error) (err error) {
	originals := map[string][]byte{}
	defer func() {
		if err == nil {
			return
		}
		for path, content := range originals {
			err = errors.Join(err, atomicfile.Write(path, content))
		}
	}()

	for _, name := range names {
		value := Read(dir)[name]
		if value == "" {
			continue
		}
		if dir.IsRunning(state.RoleUp) || dir.IsRunning(state.RoleProvider) {
			return fmt.Errorf("--unset %s: Slipway runs on %s: run slipway down first", name, dir)
		}
		for _, path := range []string{dir.HostFile(), dir.Snapshots().SettingsFile(), dir.PostgresSettingsFile()} {
			if content, err := os.ReadFile(path); err == nil && originals[path] == nil {
				originals[path] = content
			}
		}
		if err := unset(dir, name, value); err != nil {
			return fmt.Errorf("--unset %s: %w", name, err)
		}
	}
	return check()
}

// unset returns one setting to its default. It refuses if that would make data unreachable, or break kubeconfigs.
func unset(dir state.Dir, name, value string) error {
	switch name {
	case "host-name":
		return update(dir.HostFile(), func(host *state.Host) { host.Name = "" })
	case "snapshot-store":
		return update(dir.Snapshots().SettingsFile(), func(s *state.SnapshotSettings) { s.Store = "" })
	case "snapshot-credentials-file":
		return unsetBucketCredentials(dir)
	case "postgres-url-file":
		return unsetPostgres(dir)
	case "port", "kcp-port":
		return errors.New("kubeconfigs name this port: to change it, give another port")
	case "installation-key-file", "vault-key-file":
		return fmt.Errorf("the data opens only with the key in %s: copy that to %s, and give the flag that path",
			value, dir.Path(defaultKeyFiles[name]))
	default: // the settings of an external vault server
		return errors.New("the workspaces' secrets are on that server: to go on without them, run slipway vault reset")
	}
}

func update[T any](path string, change func(*T)) error {
	value, err := state.Read[T](path)
	if err != nil {
		return err
	}
	change(value)
	return state.Write(path, value)
}

func unsetBucketCredentials(dir state.Dir) error {
	if filestore.IsURL(Read(dir)["snapshot-store"]) {
		return errors.New("the snapshot store needs it: unset snapshot-store first")
	}
	records, err := dir.Snapshots().List()
	if err != nil {
		return err
	}
	for _, record := range records {
		if filestore.IsURL(record.Store) {
			return fmt.Errorf("snapshot %s is in %s, which needs it: delete the snapshots there first",
				record.ID, record.Store)
		}
	}
	return update(dir.Snapshots().SettingsFile(), func(s *state.SnapshotSettings) { s.CredentialsFile = "" })
}

func unsetPostgres(dir state.Dir) error {
	ids, err := dir.IDs()
	if err != nil {
		return err
	}
	hasSpare := false
	for _, id := range ids {
		cluster, err := dir.Cluster(id).Load()
		if err != nil {
			return err
		}
		if !cluster.OnPostgres() {
			continue
		}
		if !cluster.IsSpare() {
			return fmt.Errorf("cluster %s has its data on that server: delete the clusters on Postgres first", id)
		}
		hasSpare = true
	}
	if hasSpare {
		return errors.New(
			"spare clusters are on that server: first start once with --unset datastore, which replaces them")
	}
	return os.Remove(dir.PostgresSettingsFile())
}
