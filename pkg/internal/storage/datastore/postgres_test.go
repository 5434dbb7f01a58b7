package datastore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/k3s-io/kine/pkg/logstructured/sqllog"
	"github.com/k3s-io/kine/pkg/server"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/internal/pgtest"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

func TestWritesAtOnceAreSeenInTheirOrder(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		_, err := Open(t.Context(), source, false)
		require.ErrorIs(t, err, ErrMissing)
		const writers, keysPerWriter = 16, 30
		ctx := t.Context()
		store := openStore(t, source)
		backend := servedBackend{store.backend, store}
		start := store.put(t, "/start", nil)
		changes := backend.Watch(ctx, start+1)
		var (
			group errgroup.Group
			wins  atomic.Int64
		)
		for n := range writers {
			group.Go(func() error {
				for i := range keysPerWriter {
					key := fmt.Sprintf("/k/%d/%d", n, i)
					if _, err := backend.Create(ctx, key, []byte(key), 0); err != nil {
						return err
					}
					switch _, err := backend.Create(ctx, fmt.Sprint("/shared/", i), []byte(key), 0); {
					case err == nil:
						wins.Add(1)
					case !errors.Is(err, server.ErrKeyExists):
						return err
					}
					// A list holds every write up to the revision that it names.
					revision, found, err := backend.List(ctx, "/k/", "/t", 0, 0, true)
					if err != nil || int64(len(found)) != revision-start+2 {
						return fmt.Errorf("%d keys at %d: %w", len(found), revision-start, err)
					}
				}
				return nil
			})
		}
		require.NoError(t, group.Wait())
		require.EqualValues(t, keysPerWriter, wins.Load())
		for last := start; last < start+(writers+1)*keysPerWriter; {
			for _, event := range (<-changes.Eventc).Events {
				last++
				require.Equal(t, last, event.KV.ModRevision)
			}
		}

		page := func(from string) string {
			_, found, err := backend.List(ctx, from, "/k0", 1, 0, true)
			require.NoError(t, err)
			return found[0].Key
		}
		require.Equal(t, "/k/0/10", page("/k/0/1\x00"))
		require.NoError(t, store.Delete(ctx, "/k/0/0"))
		store.put(t, "/k/0/0", []byte("again"))
		store.Close()
		require.NoError(t, Shrink(ctx, source))
		value, err := Get(ctx, source, "/k/0/0")
		require.NoError(t, err)
		require.Equal(t, "again", string(value))
	})
}

func TestPostgresFailsOnlyTheAffectedRequests(t *testing.T) {
	t.Parallel()
	pg := pgtest.Start(t)
	store := openStore(t, emptyDatabase(t, pg))
	var group errgroup.Group
	for n := range 64 {
		group.Go(func() error {
			key := fmt.Sprint("/k/", n, map[bool]string{true: "\xff"}[n%8 == 0])
			_, err := store.backend.Create(t.Context(), key, []byte(rand.Text()), 0)
			if (err != nil) != (n%8 == 0) {
				return fmt.Errorf("%q: %w", key, err)
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())

	t.Log("a list that loses its connection halfway is an error, and not a shorter list")
	const killedHalfway = `SELECT 1, 1, 1, repeat('k', 99999), 1, 0, 0, 0, 0 FROM generate_series(1, 3) AS n
		WHERE n < 3 OR pg_terminate_backend(pg_backend_pid())`
	log := checkedLog{mapError: redact}
	_, err := log.checkRows(t.Context(), func(ctx context.Context) (server.EventBatch, error) {
		rows, err := recordRows(ctx)(store.dialect.DB.QueryContext(ctx, killedHalfway))
		require.NoError(t, err)
		batch, _, err := sqllog.RowsToEvents(rows, false, false)
		require.NotEmpty(t, batch.Events)
		return batch, err
	})
	require.Error(t, err)

	t.Log("after restarts, a watch goes on")
	changes := store.served().Watch(t.Context(), store.put(t, "/before", nil)+1)
	for n := range postgres.PoolSize + 1 {
		pg.Restart(t)
		key := fmt.Sprint("/after/", n)
		require.Eventually(t, func() bool {
			_, err := store.backend.Create(t.Context(), key, nil, 0)
			return err == nil
		}, time.Minute, stepDelay)
		var seen []*server.Event
		for len(seen) == 0 {
			seen = (<-changes.Eventc).Events
		}
		require.Equal(t, key, seen[0].KV.Key)
	}
}

func TestACreateOverATombstoneReturnsItsOwnRevision(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		ctx := t.Context()
		store := openStore(t, source)
		backend := servedBackend{store.backend, store}
		var group errgroup.Group
		for n := range 8 {
			group.Go(func() error {
				for range 30 {
					key := fmt.Sprint("/k/", n)
					revision, err := backend.Create(ctx, key, []byte(key), 0)
					if err != nil {
						return err
					}
					if _, now, deleted, err := backend.Delete(ctx, key, revision); err != nil || !deleted {
						return errors.Join(err, fmt.Errorf("it was created at %d, and is %v", revision, now))
					}
				}
				return nil
			})
		}
		require.NoError(t, group.Wait())
	})
}
