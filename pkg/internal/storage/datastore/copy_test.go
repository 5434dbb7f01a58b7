package datastore

import (
	"errors"
	"strings"
	"testing"

	"github.com/k3s-io/kine/pkg/server"
	"github.com/stretchr/testify/require"
)

func TestReplaceIsWholeOrNothingAndNeverGoesBack(t *testing.T) { onBoth(t, replaces) }

func replaces(t *testing.T, path Source) {
	store := opened(t, path)
	_, _, _, err := store.backend.Update(t.Context(), "/k/mine", []byte("second"), store.put(t, "/k/mine", []byte("first")), 0)
	require.NoError(t, err)
	before := store.put(t, "/k/old", []byte("old"))
	store.Close()
	isK := func(key string) bool { return strings.HasPrefix(key, "/k/") }
	first, err := Fingerprint(t.Context(), path, isK)
	require.NoError(t, err)
	replace := func(end error) error {
		return Replace(t.Context(), path, func(key string) bool { return key == "/k/mine" }, func(put func(Entry) error) error {
			return errors.Join(put(Entry{Key: "/k/new", Value: []byte("new"), TTL: 3600}), end)
		})
	}

	require.ErrorIs(t, replace(ErrDamaged), ErrDamaged)
	same, err := Fingerprint(t.Context(), path, isK)
	require.NoError(t, err)
	require.Equal(t, first, same)

	require.NoError(t, replace(nil))
	other, err := Fingerprint(t.Context(), path, isK)
	require.NoError(t, err)
	require.NotEqual(t, first, other)
	store = opened(t, path)
	_, found, err := store.backend.List(t.Context(), "/k/", "/k0", 0, 0, false)
	require.NoError(t, err)
	require.Len(t, found, 2)
	require.Equal(t, []any{"second", "new", int64(3600)}, []any{string(found[0].Value), string(found[1].Value), found[1].Lease})
	for _, kv := range found {
		require.Greater(t, kv.ModRevision, before)
		_, _, updated, err := store.backend.Update(t.Context(), kv.Key, []byte("again"), kv.ModRevision, 0)
		require.NoError(t, err)
		require.True(t, updated)
	}
	_, _, err = store.backend.List(t.Context(), "/k/", "/k0", 0, before, false)
	require.ErrorIs(t, err, server.ErrCompacted)
	store.Close()
	require.NoError(t, Shrink(t.Context(), path))
}
