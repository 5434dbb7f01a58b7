package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// TakeVault writes a snapshot of a workspace's secrets, and counts them. Each entry is a secret's path, with a
// vault.Secret in JSON.
func TakeVault(
	ctx context.Context, w io.Writer, key *agestream.Key, server *vault.Client, logicalCluster string,
) (_ state.Contents, secrets int, err error) {
	contents := state.Contents{LogicalCluster: logicalCluster, Taken: time.Now().UTC()}
	engine := server.Engine(vault.Workspace(logicalCluster))
	err = Write(w, key, Header{Contents: contents}, func(put func(datastore.Entry) error) error {
		return engine.Export(ctx, func(path string, secret vault.Secret) error {
			encoded, err := json.Marshal(secret)
			secrets++
			if err != nil {
				return err
			}
			return put(datastore.Entry{Key: path, Value: encoded})
		})
	})
	return contents, secrets, err
}

// LoadVault adds a snapshot's secrets to a workspace's vault, and skips the paths that already exist. It counts both.
func LoadVault(
	ctx context.Context, r io.Reader, key *agestream.Key, server *vault.Client, logicalCluster string,
) (added, skipped int, err error) {
	engine := server.Engine(vault.Workspace(logicalCluster))
	err = Read(r, key, func(_ Header, entries Entries) error {
		return entries(func(e datastore.Entry) error {
			var secret vault.Secret
			if err := json.Unmarshal(e.Value, &secret); err != nil {
				return fmt.Errorf("%w: %s", agestream.ErrDamaged, e.Key)
			}
			written, err := engine.Import(ctx, e.Key, secret)
			if written {
				added++
			} else {
				skipped++
			}
			return err
		})
	})
	if added > 0 {
		err = errors.Join(err, engine.InvalidateTotal(ctx))
	}
	return added, skipped, err
}
