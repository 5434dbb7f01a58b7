package datastore

import (
	"errors"
	"strings"
	"testing"

	"github.com/k3s-io/kine/pkg/server"
	"github.com/stretchr/testify/require"
)

func TestReplaceIsWholeOrNothingAndNeverGoesBack(t *testing.T) { onBothDrivers(t, testReplace) }

func testReplace(t *testing.T, source Source) {
	store := openStore(t, source)
	created := store.put(t, "/k/mine", []byte("first"))
	_, _, _, err := store.backend.Update(t.Context(), "/k/mine", []byte("second"), created, 0)
	require.NoError(t, err)
	before := store.put(t, "/k/old", []byte("old"))
	store.Close()
	isK := func(key string) bool { return strings.HasPrefix(key, "/k/") }
	first, err := Fingerprint(t.Context(), source, isK)
	require.NoError(t, err)
	replace := func(fillErr error) error {
		isMine := func(key string) bool { return key == "/k/mine" }
		return Replace(t.Context(), source, isMine, func(put func(Entry) error) error {
			return errors.Join(put(Entry{Key: "/k/new", Value: []byte("new"), TTL: 3600}), fillErr)
		})
	}

	require.ErrorIs(t, replace(ErrDamaged), ErrDamaged)
	same, err := Fingerprint(t.Context(), source, isK)
	require.NoError(t, err)
	require.Equal(t, first, same)

	require.NoError(t, replace(nil))
	other, err := Fingerprint(t.Context(), source, isK)
	require.NoError(t, err)
	require.NotEqual(t, first, other)
	store = openStore(t, source)
	_, found, err := store.backend.List(t.Context(), "/k/", "/k0", 0, 0, false)
	require.NoError(t, err)
	require.Len(t, found, 2)
	require.Equal(t, []any{"second", "new", int64(3600)}, []any{
		string(found[0].Value), string(found[1].Value), found[1].Lease,
	})
	for _, kv := range found {
		require.Greater(t, kv.ModRevision, before)
		_, _, updated, err := store.backend.Update(t.Context(), kv.Key, []byte("again"), kv.ModRevision, 0)
		require.NoError(t, err)
		require.True(t, updated)
	}
	_, _, err = store.backend.List(t.Context(), "/k/", "/k0", 0, before, false)
	require.ErrorIs(t, err, server.ErrCompacted)
	store.Close()
	require.NoError(t, Shrink(t.Context(), source))
}
