package datastore

import (
	"crypto/rand"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/internal/pgtest"
)

func TestADatabasesSizeFollowsItsWrites(t *testing.T) {
	store := opened(t, emptyDatabase(t, pgtest.Start(t)))
	before, err := store.Bytes(t.Context())
	require.NoError(t, err)
	value := make([]byte, 1<<20)
	rand.Read(value)
	store.put(t, "/large", value)
	after, err := store.Bytes(t.Context())
	require.NoError(t, err)
	require.Greater(t, after-before, int64(len(value)))
}
