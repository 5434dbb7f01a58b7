package datastore

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/internal/pgtest"
)

func TestADatabasesSizeFollowsItsWrites(t *testing.T) {
	t.Parallel()
	store := openStore(t, emptyDatabase(t, pgtest.Start(t)))
	before, err := store.Size(t.Context())
	require.NoError(t, err)
	value := make([]byte, 1<<20)
	rand.Read(value)
	store.put(t, "/large", value)
	after, err := store.Size(t.Context())
	require.NoError(t, err)
	require.Greater(t, after-before, int64(len(value)))
}

func TestTheSizeIsThatOfWhatExists(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		store := openStore(t, source)
		over := make(chan bool)
		backend := servedBackend{store.backend, store}
		limit := func() (int64, <-chan struct{}) { return 100_000, nil }
		go store.EnforceQuota(t.Context(), limit, func(now bool) { over <- now })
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
		require.Eventually(t, store.quota.graceExceeded.Load, time.Minute, time.Millisecond)
		require.ErrorIs(t, resize(900_001), errOverQuota)
		require.NoError(t, resize(800_000))
		_, _, _, err = backend.Delete(t.Context(), "/big", revision)
		require.NoError(t, err)
		require.False(t, <-over)
	})
}
