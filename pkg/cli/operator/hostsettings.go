package operator

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
	"slipway.dev/slipway/pkg/up"
)

// storedCopy is the value of a flag whose file was copied, and whose path is not kept.
const storedCopy = "(stored in the state folder)"

// hostSetting is a flag that the provider stores in a file of its own, with or without up.
type hostSetting struct {
	// value returns "" for the default. A file that cannot be read is for its process to report.
	value func(state.Dir) string
	// unset goes back to the default, or refuses where that would cut data off. It is called only while there is a value.
	unset func(state.Dir) error
}

var hostSettings = map[string]hostSetting{
	"port":     portSetting(func(last up.LastStart) uint16 { return last.Port }),
	"kcp-port": portSetting(func(last up.LastStart) uint16 { return last.KCPPort }),
	"host-name": {
		value: func(dir state.Dir) string { return storedIn[state.Host](dir.HostFile()).Name },
		unset: func(dir state.Dir) error {
			return updateStored(dir.HostFile(), func(host *state.Host) { host.Name = "" })
		},
	},
	"snapshot-store": {
		value: func(dir state.Dir) string { return snapshotSettings(dir).Store },
		unset: func(dir state.Dir) error {
			return updateStored(dir.Snapshots().SettingsFile(), func(s *state.SnapshotSettings) { s.Store = "" })
		},
	},
	"snapshot-credentials-file": {
		value: func(dir state.Dir) string { return snapshotSettings(dir).CredentialsFile },
		unset: unsetBucketCredentials,
	},
	"postgres-url-file": {
		value: func(dir state.Dir) string {
			return storedIn[state.PostgresSettings](dir.PostgresSettingsFile()).URLFile
		},
		unset: unsetPostgres,
	},
	"installation-key-file": keySetting("snapshot.key", func(dir state.Dir) string { return snapshotSettings(dir).KeyFile }),
	"vault-key-file": keySetting("vault.key", func(dir state.Dir) string {
		return storedIn[state.VaultServer](dir.VaultFile()).KeyFile
	}),
	"vault-address":    externalVaultSetting(func(server *state.VaultServer) string { return server.URL }),
	"vault-token-file": externalVaultSetting(func(server *state.VaultServer) string { return server.TokenFile }),
	"vault-ca-file": externalVaultSetting(func(server *state.VaultServer) string {
		if server.CA == "" {
			return ""
		}
		return storedCopy
	}),
}

// unsetHostSettings unsets those of names that are hostSettings, and then calls check. If either fails, it unsets none.
func unsetHostSettings(dir state.Dir, names []string, check func() error) (err error) {
	before := map[string][]byte{}
	defer func() {
		if err == nil {
			return
		}
		for path, content := range before {
			err = errors.Join(err, atomicfile.Write(path, content))
		}
	}()
	for _, name := range names {
		setting, found := hostSettings[name]
		if !found || setting.value(dir) == "" {
			continue
		}
		if dir.IsRunning(state.RoleUp) || dir.IsRunning(state.RoleProvider) {
			return fmt.Errorf("--unset %s: Slipway runs on %s: run slipway down first", name, dir)
		}
		for _, path := range []string{dir.HostFile(), dir.Snapshots().SettingsFile(), dir.PostgresSettingsFile()} {
			if content, err := os.ReadFile(path); err == nil && before[path] == nil {
				before[path] = content
			}
		}
		if err := setting.unset(dir); err != nil {
			return fmt.Errorf("--unset %s: %w", name, err)
		}
	}
	return check()
}

func storedIn[T any](path string) T {
	value, _ := state.ReadOrZero[T](path) // see hostSetting.value
	return value
}

func updateStored[T any](path string, change func(*T)) error {
	value, err := state.Read[T](path)
	if err != nil {
		return err
	}
	change(value)
	return state.Write(path, value)
}

func snapshotSettings(dir state.Dir) state.SnapshotSettings {
	return storedIn[state.SnapshotSettings](dir.Snapshots().SettingsFile())
}

func portSetting(of func(up.LastStart) uint16) hostSetting {
	return hostSetting{
		value: func(dir state.Dir) string {
			if last, _ := up.ReadLastStart(dir); of(last) != 0 {
				return strconv.Itoa(int(of(last)))
			}
			return ""
		},
		unset: func(state.Dir) error {
			return errors.New("kubeconfigs name this port: to change it, give another port")
		},
	}
}

// keySetting is the path of a key that is in the state folder, under name, by default.
func keySetting(name string, path func(state.Dir) string) hostSetting {
	return hostSetting{
		value: func(dir state.Dir) string {
			if path(dir) == dir.Path(name) {
				return ""
			}
			return path(dir)
		},
		unset: func(dir state.Dir) error {
			return fmt.Errorf("the data opens only with the key in %s: copy that to %s, and give the flag that path", path(dir), dir.Path(name))
		},
	}
}

func externalVaultSetting(of func(*state.VaultServer) string) hostSetting {
	return hostSetting{
		value: func(dir state.Dir) string {
			if server := dir.ExternalVault(); server != nil {
				return of(server)
			}
			return ""
		},
		unset: func(state.Dir) error {
			return errors.New("the workspaces' secrets are on that server: to go on without them, run slipway vault reset")
		},
	}
}

func unsetBucketCredentials(dir state.Dir) error {
	if filestore.IsURL(snapshotSettings(dir).Store) {
		return errors.New("the snapshot store needs it: unset snapshot-store first")
	}
	records, err := dir.Snapshots().List()
	if err != nil {
		return err
	}
	for _, record := range records {
		if filestore.IsURL(record.Store) {
			return fmt.Errorf("snapshot %s is in %s, which needs it: delete the snapshots there first", record.ID, record.Store)
		}
	}
	return updateStored(dir.Snapshots().SettingsFile(), func(s *state.SnapshotSettings) { s.CredentialsFile = "" })
}

func unsetPostgres(dir state.Dir) error {
	ids, err := dir.IDs()
	if err != nil {
		return err
	}
	var hasSpare bool
	for _, id := range ids {
		cluster, err := dir.Cluster(id).Load()
		if err != nil {
			return err
		}
		if cluster.OnPostgres() && cluster.Lifecycle == state.Spare {
			hasSpare = true
		} else if cluster.OnPostgres() {
			return fmt.Errorf("cluster %s has its data on that server: delete the clusters on Postgres first", id)
		}
	}
	if hasSpare {
		return errors.New("spare clusters are on that server: first start once with --unset datastore, which replaces them")
	}
	return os.Remove(dir.PostgresSettingsFile())
}
