package postgres

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
)

// A cluster's database also holds copies of the files that a keeper needs, so that another host can take over. Each
// copy is encrypted with the installation key, and bound to its cluster's id and its own name.

const (
	filesTimeout = 10 * time.Second

	createFilesTable = "CREATE TABLE IF NOT EXISTS slipway_files (name text PRIMARY KEY, content bytea NOT NULL)"
	upsertFile       = "INSERT INTO slipway_files VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET content = $2"
	selectFiles      = "SELECT name, content FROM slipway_files WHERE name = ANY($1)"
)

// Push copies those of the named files that have changed to the cluster's database. If none has, it does not connect.
// The caller must be the writer of these files.
func Push(ctx context.Context, dir state.ClusterDir, names []string) error {
	d, err := Open(dir)
	if err != nil {
		return err
	}
	changed, err := d.changedFiles(names)
	if err != nil || len(changed) == 0 {
		return err
	}

	return d.withFiles(ctx, dir, func(ctx context.Context, conn *pgx.Conn, key *agestream.Key) error {
		if slices.Contains(names, state.ProviderFiles[0]) { // The provider pushes before any keeper does.
			if _, err := conn.Exec(ctx, createFilesTable); err != nil {
				return err
			}
		}
		var batch pgx.Batch
		for name, content := range changed {
			// The checksum is removed first, because a write whose response is lost may still have happened.
			if err := os.RemoveAll(d.checksumFile(name)); err != nil {
				return err
			}
			sealed, err := key.SealBytes(d.label(name), content)
			if err != nil {
				return err
			}
			batch.Queue(upsertFile, name, sealed)
		}
		if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		for name, content := range changed {
			_ = os.WriteFile(d.checksumFile(name), d.checksum(content), 0o600) // At worst, the file is pushed again.
		}
		return nil
	})
}

// changedFiles returns the content of those of the named files that differ from the database's copies.
func (d *Database) changedFiles(names []string) (map[string][]byte, error) {
	changed := map[string][]byte{}
	for _, name := range names {
		content, err := os.ReadFile(d.dir.File(name))
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
		// A missing or damaged file is not pushed: the database's copy may be the only good one left.
		pushed, _ := os.ReadFile(d.checksumFile(name))
		if json.Valid(content) && !bytes.Equal(pushed, d.checksum(content)) {
			changed[name] = content
		}
	}
	return changed, nil
}

// Pull replaces a cluster's files with the copies in its database. The caller must save login only afterwards, so that
// no keeper can start on a mix of old and new files.
func (s Server) Pull(ctx context.Context, dir state.ClusterDir, login *state.DatabaseLogin) error {
	d := &Database{server: s, login: login}
	return d.withFiles(ctx, dir, func(ctx context.Context, conn *pgx.Conn, key *agestream.Key) error {
		var (
			name   string
			sealed []byte
		)
		// ForEachRow returns the query's error.
		rows, _ := conn.Query(ctx, selectFiles, slices.Concat(state.ProviderFiles, state.KeeperFiles))
		found, err := pgx.ForEachRow(rows, []any{&name, &sealed}, func() error {
			content, err := key.OpenBytes(d.label(name), sealed)
			if err != nil {
				return fmt.Errorf("the database's copy of %s: %w", name, err)
			}
			return atomicfile.Write(dir.File(name), content)
		})
		if err == nil && found.RowsAffected() == 0 {
			return ErrMissing
		}
		return err
	})
}

// withFiles calls use with a new session and the installation key.
func (d *Database) withFiles(
	ctx context.Context, dir state.ClusterDir, use func(context.Context, *pgx.Conn, *agestream.Key) error,
) error {
	path, err := dir.Host().Snapshots().CurrentKeyFile()
	if err != nil {
		return err
	}
	key, err := agestream.ReadKey(path)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, filesTimeout)
	defer cancel()
	conn, err := d.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return Classify(use(ctx, conn, key))
}

func (d *Database) label(name string) string { return string(d.login.Cluster) + "/" + name }

func (d *Database) checksumFile(name string) string { return d.dir.File("." + name + ".copied") }

// checksum hashes a file's content together with the login, so that a recreated database gets every file again.
func (d *Database) checksum(content []byte) []byte {
	return fmt.Appendf(nil, "%x", sha256.Sum256(append([]byte(d.login.Password), content...)))
}
