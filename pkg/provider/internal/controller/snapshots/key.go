package snapshots

import (
	"errors"
	"log/slog"
	"os"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
)

// ensureKey makes the installation key at the first start. It makes none in place of one that has been lost: when that came
// back, there would be snapshots of two keys.
func (c *Controller) ensureKey() error {
	path := c.config.Dir.Snapshots().KeyFile(c.config.Settings)
	_, err := c.Key()
	switch {
	case !errors.Is(err, os.ErrNotExist):
		return err
	case len(c.ledger.all()) > 0 || c.config.Dir.HasDatabases():
		slog.Error("no snapshot can be taken or read, and no cluster on PostgreSQL changed, until the installation key is back", "keyFile", path)
		return nil
	}
	content, err := agestream.NewKey()
	if err != nil {
		return err
	}
	slog.Info("making the key of snapshots and backups: keep a copy on another machine", "keyFile", path)
	return atomicfile.Write(path, content)
}

// Key returns the installation key. It reads the file each time, so a key that is put back works at once.
func (c *Controller) Key() (*agestream.Key, error) {
	return agestream.ReadKey(c.config.Dir.Snapshots().KeyFile(c.config.Settings))
}
