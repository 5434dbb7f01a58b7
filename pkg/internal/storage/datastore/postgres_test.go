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

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/internal/pgtest"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

func emptyDatabase(t *testing.T, running *pgtest.Server) Source {
	host, err := state.Open(t.TempDir())
	require.NoError(t, err)
	admin, id := postgres.Server(running.URLFile(t)), state.NewID()
	require.NoError(t, state.Write(host.PostgresSettingsFile(), &state.PostgresSettings{URLFile: string(admin)}))
	require.NoError(t, host.Create(&state.Cluster{ID: id, Datastore: v1alpha1.DatastorePostgres}, &state.Keys{}))
	require.NoError(t, admin.Create(t.Context(), id))
	login, err := admin.Fence(t.Context(), id, 1)
	require.NoError(t, err)
	require.NoError(t, host.Cluster(id).SaveDatabaseLogin(login))
	return Of(host.Cluster(id))
}

func onBoth(t *testing.T, test func(*testing.T, Source)) {
	t.Run("SQLite", func(t *testing.T) { test(t, emptyFile(t)) })
	t.Run("Postgres", func(t *testing.T) { test(t, emptyDatabase(t, pgtest.Start(t))) })
}

func TestWritesAtOnceAreSeenInTheirOrder(t *testing.T) {
	onBoth(t, func(t *testing.T, source Source) {
		_, err := Open(t.Context(), source, false)
		require.ErrorIs(t, err, ErrMissing)
		const writers, rounds = 16, 30
		ctx, store := t.Context(), opened(t, source)
		backend, start := guarded{store.backend, store}, store.put(t, "/start", nil)
		changes := backend.Watch(ctx, start+1)
		var (
			group errgroup.Group
			wins  atomic.Int64
		)
		for n := range writers {
			group.Go(func() error {
				for round := range rounds {
					key := fmt.Sprintf("/k/%d/%d", n, round)
					if _, err := backend.Create(ctx, key, []byte(key), 0); err != nil {
						return err
					} else if _, err := backend.Create(ctx, fmt.Sprint("/shared/", round), []byte(key), 0); err == nil {
						wins.Add(1)
					} else if !errors.Is(err, server.ErrKeyExists) {
						return err
					}
					// A list holds every write up to the revision that it names.
					if revision, found, err := backend.List(ctx, "/k/", "/t", 0, 0, true); err != nil || int64(len(found)) != revision-start+2 {
						return fmt.Errorf("%d keys at %d: %w", len(found), revision-start, err)
					}
				}
				return nil
			})
		}
		require.NoError(t, group.Wait())
		require.EqualValues(t, rounds, wins.Load())
		for last := start; last < start+(writers+1)*rounds; {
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

func TestTheSizeIsThatOfWhatExists(t *testing.T) {
	onBoth(t, func(t *testing.T, source Source) {
		store, over := opened(t, source), make(chan bool)
		backend := guarded{store.backend, store}
		go store.Bound(t.Context(), func() (int64, <-chan struct{}) { return 100_000, nil }, func(now bool) { over <- now })
		require.False(t, <-over)
		revision, err := backend.Create(t.Context(), "/big", make([]byte, 60_000), 0)
		for i := 0; i < 3 && err == nil; i++ { // its history does not count
			revision, _, _, err = backend.Update(t.Context(), "/big", make([]byte, 60_000), revision, 0)
		}
		require.NoError(t, err)
		_, err = backend.Create(t.Context(), "/registry/pods/default/big", make([]byte, 60_000), 0)
		require.NoError(t, err)
		require.True(t, <-over)
		_, err = backend.Create(t.Context(), "/registry/pods/default/more", nil, 0)
		require.ErrorContains(t, err, "over the size")
		resize := func(size int) error {
			at, _, _, err := backend.Update(t.Context(), "/big", make([]byte, size), revision, 0)
			revision = max(revision, at)
			return err
		}
		require.NoError(t, resize(900_000))
		require.Eventually(t, store.size.swollen.Load, time.Minute, time.Millisecond)
		require.ErrorIs(t, resize(900_001), errOverSize)
		require.NoError(t, resize(800_000))
		_, _, _, err = backend.Delete(t.Context(), "/big", revision)
		require.NoError(t, err)
		require.False(t, <-over)
	})
}

func TestPostgresFailsOnlyWhatIsToBlame(t *testing.T) {
	running := pgtest.Start(t)
	store := opened(t, emptyDatabase(t, running))
	var group errgroup.Group
	for n := range 64 {
		group.Go(func() error {
			key := fmt.Sprint("/k/", n, map[bool]string{true: "\xff"}[n%8 == 0])
			if _, err := store.backend.Create(t.Context(), key, []byte(rand.Text()), 0); (err != nil) != (n%8 == 0) {
				return fmt.Errorf("%q: %w", key, err)
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())

	t.Log("a list that loses its connection halfway is an error, and not a shorter list")
	_, err := wholeReads{mapError: discreet}.whole(t.Context(), func(ctx context.Context) (server.EventBatch, error) {
		rows, err := recordRows(ctx)(store.db.QueryContext(ctx, "SELECT 1, 1, 1, repeat('k', 99999), 1, 0, 0, 0, 0 FROM generate_series(1, 3) AS n WHERE n < 3 OR pg_terminate_backend(pg_backend_pid())"))
		require.NoError(t, err)
		batch, _, err := sqllog.RowsToEvents(rows, false, false)
		require.NotEmpty(t, batch.Events)
		return batch, err
	})
	require.Error(t, err)

	t.Log("after restarts, a watch goes on")
	changes := store.backend.Watch(t.Context(), store.put(t, "/before", nil)+1)
	for n := range postgres.PoolSize + 1 {
		running.Restart(t)
		key := fmt.Sprint("/after/", n)
		require.Eventually(t, func() bool { _, err := store.backend.Create(t.Context(), key, nil, 0); return err == nil }, time.Minute, breather)
		var seen []*server.Event
		for len(seen) == 0 {
			seen = (<-changes.Eventc).Events
		}
		require.Equal(t, key, seen[0].KV.Key)
	}
}

func TestACreateOverATombstoneReturnsItsOwnRevision(t *testing.T) {
	onBoth(t, func(t *testing.T, source Source) {
		store, ctx := opened(t, source), t.Context()
		backend := guarded{store.backend, store}
		var group errgroup.Group
		for n := range 8 {
			group.Go(func() error {
				for range 30 {
					key := fmt.Sprint("/k/", n)
					revision, err := backend.Create(ctx, key, []byte(key), 0)
					if err != nil {
						return err
					} else if _, now, deleted, err := backend.Delete(ctx, key, revision); err != nil || !deleted {
						return errors.Join(err, fmt.Errorf("it was created at %d, and is %v", revision, now))
					}
				}
				return nil
			})
		}
		require.NoError(t, group.Wait())
	})
}
