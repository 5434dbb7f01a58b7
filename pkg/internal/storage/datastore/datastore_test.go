package datastore

import (
	"database/sql"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestItNeverStartsEmpty(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state?#%.db")
	_, err := Open(t.Context(), File(path), true)
	require.ErrorIs(t, err, ErrMissing)
	require.NoFileExists(t, path)

	require.NoError(t, os.WriteFile(path, nil, 0o600))
	_, err = Open(t.Context(), File(path), false)
	require.ErrorIs(t, err, ErrMissing)

	require.NoError(t, os.WriteFile(path, []byte("this is something else, and has to stay"), 0o600))
	_, err = Open(t.Context(), File(path), false)
	require.ErrorContains(t, err, "not a database")
	content, _ := os.ReadFile(path)
	require.Equal(t, "this is something else, and has to stay", string(content))
}

func TestKeysOutliveTheStoreAndARemovedFileIsNoticed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state?#%.db")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	store, err := Open(t.Context(), File(path), true)
	require.NoError(t, err)
	for _, key := range []string{"/a/1", "/a/2", "/a0", "/b/1"} {
		_, err := store.backend.Create(t.Context(), key, []byte("v"), 0)
		require.NoError(t, err)
	}
	require.NoError(t, store.Delete(t.Context(), "/a/1"))
	require.NoError(t, store.Delete(t.Context(), "/never"))
	store.Close()

	store, err = Open(t.Context(), File(path), false)
	require.NoError(t, err)
	defer store.Close()
	entries, err := store.List(t.Context(), "/a/")
	require.NoError(t, err)
	require.Equal(t, []Entry{{Key: "/a/2", Value: []byte("v")}}, entries)

	require.NoError(t, store.Check())
	require.NoError(t, os.Rename(path, path+".old"))
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.ErrorIs(t, store.Check(), ErrMissing)
}

func TestEachWriteIsSynced(t *testing.T) {
	db, err := sql.Open(sqliteDriver, emptyFile(t).dataSource())
	require.NoError(t, err)
	defer db.Close()
	const full = 2
	var synchronous int
	require.NoError(t, db.QueryRowContext(t.Context(), "PRAGMA synchronous").Scan(&synchronous))
	require.Equal(t, full, synchronous)
}

func TestReplaceAndDeleteIfTouchOnlyWhatExistsAndMatches(t *testing.T) {
	ctx := t.Context()
	store := openStore(t, emptyFile(t))
	requireValue := func(key, want string) {
		t.Helper()
		got, err := store.Get(ctx, key)
		require.NoError(t, err)
		require.Equal(t, want, string(got))
	}
	store.put(t, "/a", []byte("old"))
	require.NoError(t, store.Update(ctx, "/a", []byte("new")))
	require.NoError(t, store.Update(ctx, "/never", []byte("new")))
	requireValue("/a", "new")
	requireValue("/never", "")

	require.NoError(t, store.DeleteIf(ctx, "/a", func(value []byte) bool { return string(value) == "old" }))
	requireValue("/a", "new")

	t.Log("a write between the read and the deletion makes DeleteIf decide again")
	require.NoError(t, store.DeleteIf(ctx, "/a", func(value []byte) bool {
		return string(value) == "new" && store.Update(ctx, "/a", []byte("newer")) == nil
	}))
	requireValue("/a", "newer")
}
