package datastore

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func emptyFile(t testing.TB) File {
	path := filepath.Join(t.TempDir(), "state.db")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	return File(path)
}

func opened(t testing.TB, source Source) *Store {
	store, err := Open(t.Context(), source, true)
	require.NoError(t, err)
	t.Cleanup(store.Close)
	return store
}

func (s *Store) put(t testing.TB, key string, value []byte) int64 {
	revision, err := s.backend.Create(t.Context(), key, value, 0)
	require.NoError(t, err)
	return revision
}

func sizeOf(path File) (size int64) {
	for _, name := range []string{string(path), string(path) + "-wal"} {
		if info, err := os.Stat(name); err == nil {
			size += info.Size()
		}
	}
	return size
}

// tidiesTo may take several rounds: kine's own reads can be in a checkpoint's way.
func (s *Store) tidiesTo(t *testing.T, revision, size int64) {
	require.Eventually(t, func() bool { return s.tidy(t.Context(), revision) == nil && sizeOf(s.source.(File)) < size }, time.Minute, breather)
}

func TestAnOpenDatastoreReturnsItsSpace(t *testing.T) {
	for name, made := range map[string]string{"a new file": "", "one of an earlier release": "PRAGMA journal_mode=WAL; CREATE TABLE t (c); DROP TABLE t"} {
		t.Run(name, func(t *testing.T) {
			path := emptyFile(t)
			if made != "" {
				require.NoError(t, path.connect(t.Context(), func(conn *sql.Conn) error { _, err := conn.ExecContext(t.Context(), made); return err }))
			}
			store := opened(t, path)
			for round := range 2 {
				early := store.put(t, fmt.Sprint("/kept/", round), []byte("v"))
				for i := range 20 {
					store.put(t, fmt.Sprint("/big/", i), make([]byte, 1<<20))
					require.NoError(t, store.Delete(t.Context(), fmt.Sprint("/big/", i)))
				}
				now, err := store.backend.CurrentRevision(t.Context())
				require.NoError(t, err)
				require.NoError(t, store.tidy(t.Context(), early))
				require.Greater(t, sizeOf(path), int64(40<<20), "recent history has to stay")
				store.tidiesTo(t, now, maxFree+maxLog+1<<20)
				_, err = guarded{store.backend, store}.Compact(t.Context(), early)
				require.NoError(t, err, "the apiserver asks for less than has been done")
			}
			kept, err := store.List(t.Context(), "/kept/")
			require.NoError(t, err)
			require.Len(t, kept, 2)
		})
	}
}

func TestALongReadSeesOneMomentAndHoldsUpNoWrite(t *testing.T) {
	path := emptyFile(t)
	store := opened(t, path)
	store.put(t, "/a", []byte("1"))
	store.put(t, "/b", []byte("2"))
	var seen []string
	require.NoError(t, Read(t.Context(), path, func(e Entry) error {
		if seen = append(seen, e.Key); e.Key != "/a" {
			return nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), tidyInterval*4) // SQLite would wait for 30 s
		defer cancel()
		require.NoError(t, store.Delete(ctx, "/b"))
		require.NoError(t, store.tidy(ctx, store.put(t, "/c", make([]byte, 2*maxLog))))
		return ctx.Err()
	}))
	require.Equal(t, []string{"/registry/health", "/a", "/b"}, seen)
	store.tidiesTo(t, 0, 3*maxLog)
}
