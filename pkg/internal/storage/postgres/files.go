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

// A cluster's database holds, beside its objects, the files that a keeper needs. Each is sealed under the
// installation key, with its cluster's id and its own name.

const filesTimeout = 10 * time.Second

func copiedFile(dir state.ClusterDir, name string) string { return dir.File("." + name + ".copied") }

// checksum differs for each login, so that a database that has been made anew gets every file.
func checksum(login *state.DatabaseLogin, content []byte) []byte {
	return fmt.Appendf(nil, "%x", sha256.Sum256(append([]byte(login.Password), content...)))
}

func (d *Database) withFiles(ctx context.Context, dir state.ClusterDir, use func(context.Context, *pgx.Conn, *agestream.Key) error) error {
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

// Push copies to a cluster's database those of its files that have changed. With none, it makes no connection.
// The caller is those files' writer.
func Push(ctx context.Context, dir state.ClusterDir, names []string) error {
	d, err := Open(dir)
	if err != nil {
		return err
	}
	changed := map[string][]byte{}
	for _, name := range names {
		content, err := os.ReadFile(dir.File(name))
		if err == nil && !json.Valid(content) { // the copy may be the only good one that is left
			continue
		}
		if copied, _ := os.ReadFile(copiedFile(dir, name)); err == nil && !bytes.Equal(copied, checksum(d.login, content)) {
			changed[name] = content
		} else if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	if len(changed) == 0 {
		return nil
	}
	return d.withFiles(ctx, dir, func(ctx context.Context, conn *pgx.Conn, key *agestream.Key) error {
		if slices.Contains(names, state.ProviderFiles[0]) { // the provider pushes before any keeper does
			if _, err := conn.Exec(ctx, "CREATE TABLE IF NOT EXISTS slipway_files (name text PRIMARY KEY, content bytea NOT NULL)"); err != nil {
				return err
			}
		}
		var batch pgx.Batch
		for name, content := range changed {
			// The checksum goes first: a write whose answer is lost may have happened.
			err := os.RemoveAll(copiedFile(dir, name))
			if err == nil {
				content, err = key.SealBytes(d.label(name), content)
			}
			if err != nil {
				return err
			}
			batch.Queue("INSERT INTO slipway_files VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET content = $2", name, content)
		}
		if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		for name, content := range changed {
			_ = os.WriteFile(copiedFile(dir, name), checksum(d.login, content), 0o600) // without it, the file is copied again
		}
		return nil
	})
}

// Pull replaces those of a cluster's files that its database has. No keeper can serve from a part of them,
// as long as login is saved only afterwards.
func (s Server) Pull(ctx context.Context, dir state.ClusterDir, login *state.DatabaseLogin) error {
	d, names := &Database{server: s, login: login}, slices.Concat(state.ProviderFiles, state.KeeperFiles)
	return d.withFiles(ctx, dir, func(ctx context.Context, conn *pgx.Conn, key *agestream.Key) error {
		var (
			name   string
			stored []byte
		)
		rows, _ := conn.Query(ctx, "SELECT name, content FROM slipway_files WHERE name = ANY($1)", names) // the rows return its error
		found, err := pgx.ForEachRow(rows, []any{&name, &stored}, func() error {
			content, err := key.OpenBytes(d.label(name), stored)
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
