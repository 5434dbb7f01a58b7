package datastore

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// shrinksTo may need several attempts, because kine's own reads can block a checkpoint.
func (s *Store) shrinksTo(t *testing.T, revision, size int64) {
	require.Eventually(t, func() bool {
		return s.maintain(t.Context(), revision) == nil && s.source.(File).DiskUsage() < size
	}, time.Minute, stepDelay)
}

// churn leaves 40 MB of history behind, and returns the current revision.
func (s *Store) churn(t *testing.T) int64 {
	for i := range 20 {
		s.put(t, fmt.Sprint("/big/", i), make([]byte, 1<<20))
		require.NoError(t, s.Delete(t.Context(), fmt.Sprint("/big/", i)))
	}
	current, err := s.backend.CurrentRevision(t.Context())
	require.NoError(t, err)
	return current
}

func TestAnOpenDatastoreReturnsItsSpace(t *testing.T) {
	path := emptyFile(t)
	store := openStore(t, path)
	for i := range 2 {
		early := store.put(t, fmt.Sprint("/kept/", i), []byte("v"))
		current := store.churn(t)
		require.NoError(t, store.maintain(t.Context(), early))
		require.Greater(t, path.DiskUsage(), int64(40<<20), "recent history has to stay")
		store.shrinksTo(t, current, maxFreeBytes+maxWALBytes+1<<20)
		_, err := servedBackend{store.backend, store}.Compact(t.Context(), early)
		require.NoError(t, err, "the apiserver asks for less than has been done")
	}
	kept, err := store.List(t.Context(), "/kept/")
	require.NoError(t, err)
	require.Len(t, kept, 2)
}

func TestAFileWithoutAutoVacuumReturnsItsSpaceWhenClosed(t *testing.T) {
	path := emptyFile(t)
	require.NoError(t, exec(t.Context(), path, "PRAGMA journal_mode=WAL; CREATE TABLE t (c); DROP TABLE t"))
	store := openStore(t, path)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, store.maintain(ctx, store.churn(t)), "it must not wait for pages that cannot be released")

	store.Close()
	require.NoError(t, Shrink(ctx, path))
	require.Less(t, path.DiskUsage(), int64(2<<20))
}

func TestALongReadSeesOneMomentAndHoldsUpNoWrite(t *testing.T) {
	path := emptyFile(t)
	store := openStore(t, path)
	store.put(t, "/a", []byte("1"))
	store.put(t, "/b", []byte("2"))
	var seen []string
	require.NoError(t, Read(t.Context(), path, func(e Entry) error {
		seen = append(seen, e.Key)
		if e.Key != "/a" {
			return nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), maintenanceInterval*4) // SQLite would wait for 30 s
		defer cancel()
		require.NoError(t, store.Delete(ctx, "/b"))
		require.NoError(t, store.maintain(ctx, store.put(t, "/c", make([]byte, 2*maxWALBytes))))
		return ctx.Err()
	}))
	require.Equal(t, []string{"/registry/health", "/a", "/b"}, seen)
	store.shrinksTo(t, 0, 3*maxWALBytes)
}

func TestAnObjectThatHasShrunkReturnsItsSpace(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		ctx, store := t.Context(), openStore(t, source)
		storedBytes := func() (bytes int) {
			const query = "SELECT sum(coalesce(length(value), 0) + coalesce(length(old_value), 0)) FROM kine"
			require.NoError(t, store.dialect.DB.QueryRowContext(ctx, query).Scan(&bytes))
			return bytes
		}
		created := store.put(t, "/k", make([]byte, 100_000))
		require.NoError(t, store.Update(ctx, "/k", []byte("small")))
		require.NoError(t, store.compactor.compact(ctx, created+1, 0))
		require.Greater(t, storedBytes(), 100_000, "a watch may still start at the update")
		require.NoError(t, store.compactor.compact(ctx, store.put(t, "/later", nil), 0))
		require.Less(t, storedBytes(), 1000)
	})
}

func TestATombstoneAtTheEndOfABatchGoesWithTheNext(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		ctx, store := t.Context(), openStore(t, source)
		created := store.put(t, "/gone", nil)
		require.NoError(t, store.Delete(ctx, "/gone"))
		require.NoError(t, store.compactor.compact(ctx, created+1, 0))
		require.NoError(t, store.compactor.compact(ctx, store.put(t, "/later", nil), 0))
		var rows int
		const query = "SELECT count(*) FROM kine WHERE name = '/gone'"
		require.NoError(t, store.dialect.DB.QueryRowContext(ctx, query).Scan(&rows))
		require.Zero(t, rows)
	})
}
