package state

import (
	"cmp"
	"errors"
	"fmt"
	"os"
)

// SnapshotSettings locate a host's snapshot store and the installation key. They stay in effect if a later start omits
// their flags.
type SnapshotSettings struct {
	// Store is a folder or an s3:// URL. Without it, snapshots stay in the state folder.
	Store           string `json:"store,omitempty"`
	CredentialsFile string `json:"credentialsFile,omitempty"`
	// KeyFile is empty if the key is in the state folder.
	KeyFile string `json:"keyFile,omitempty"`
}

// SnapshotStore holds the records and the settings of the host's snapshots. Their data goes to a filestore.Store.
type SnapshotStore struct{ dir Dir }

// Snapshots returns the host's SnapshotStore.
func (d Dir) Snapshots() SnapshotStore { return SnapshotStore{d} }

// SettingsFile returns the path of the SnapshotSettings.
func (s SnapshotStore) SettingsFile() string { return s.dir.Path("snapshots.json") }

// Settings reads the SnapshotSettings. It returns the zero value if there are none.
func (s SnapshotStore) Settings() (SnapshotSettings, error) {
	return ReadOrZero[SnapshotSettings](s.SettingsFile())
}

// KeyFile returns the path of the key that the settings name.
func (s SnapshotStore) KeyFile(settings SnapshotSettings) string {
	return cmp.Or(settings.KeyFile, s.dir.Path("snapshot.key"))
}

// CurrentKeyFile returns the path of the key that the last provider was given.
func (s SnapshotStore) CurrentKeyFile() (string, error) {
	settings, err := s.Settings()
	return s.KeyFile(settings), err
}

// Dir returns the path of the folder of the records, and of the data that is in no other store.
func (s SnapshotStore) Dir() string { return s.dir.Path(snapshotsDir) }

// SnapshotName returns the name of a snapshot's data, in every store.
func SnapshotName(id ID) string { return string(id) + ".snapshot" }

// RecordFile returns the path of a Snapshot.
func (s SnapshotStore) RecordFile(id ID) string { return s.dir.Path(snapshotsDir, string(id)+".json") }

// List returns the records that can be read, and the errors of the others.
func (s SnapshotStore) List() (all []*Snapshot, unreadable error) {
	ids, unreadable := listNames[ID](s.Dir(), ".json", idPattern)
	for _, id := range ids {
		record, err := Read[Snapshot](s.RecordFile(id))
		if err == nil && record.ID != id { // Callers build paths from the id.
			err = fmt.Errorf("%s is damaged: it has the id %.100q", s.RecordFile(id), record.ID)
		}
		switch {
		case err == nil:
			all = append(all, record)
		case !errors.Is(err, os.ErrNotExist):
			unreadable = errors.Join(unreadable, err)
		}
	}
	return all, unreadable
}

const snapshotsDir = "snapshots"
