package snapshotdata

import (
	"errors"
	"log/slog"
	"os"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
)

// Key returns the installation key. It reads the file each time, so a key that is put back works at once.
func (s *Store) Key() (*agestream.Key, error) { return agestream.ReadKey(s.keyFile()) }

func (s *Store) keyFile() string { return s.dir.Snapshots().KeyFile(s.settings) }

// ensureKey creates the installation key at the first start. It does not replace a lost key, because there would be
// snapshots under two keys once the lost one is found.
func (s *Store) ensureKey() error {
	path := s.keyFile()
	if _, err := s.Key(); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if len(s.Records.All()) > 0 || s.dir.HasDatabases() {
		slog.Error("no snapshot can be taken or read, and no cluster on PostgreSQL changed, "+
			"until the installation key is back", "keyFile", path)
		return nil
	}
	content, err := agestream.NewKey()
	if err != nil {
		return err
	}
	slog.Info("creating the key of snapshots and backups: keep a copy on another machine", "keyFile", path)
	return atomicfile.Write(path, content)
}
