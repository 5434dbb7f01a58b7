package datastore

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/k3s-io/kine/pkg/server"
	"github.com/stretchr/testify/require"
)

func TestAHeldReadSeesWhatHappensBeforeItsRelease(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	store, err := Open(t.Context(), File(path), true)
	require.NoError(t, err)
	defer store.Close()
	served := guarded{store.backend, store}
	for _, key := range []string{"/held", "/other"} {
		_, err := served.Create(t.Context(), key, []byte("v"), 0)
		require.NoError(t, err)
	}

	read, release := store.Hold("/held")
	defer release()
	_, other, err := served.Get(t.Context(), "/other", 0, false)
	require.NoError(t, err)
	require.NotNil(t, other)
	select {
	case <-read:
		t.Fatal("a read of another key counted")
	default:
	}

	var found *server.KeyValue
	answered := make(chan error, 1)
	go func() {
		var err error
		_, found, err = served.Get(t.Context(), "/held", 0, false)
		answered <- err
	}()
	<-read

	gone, giveUp := context.WithCancel(t.Context())
	giveUp()
	_, _, err = served.Get(gone, "/held", 0, false)
	require.ErrorIs(t, err, context.Canceled)

	require.NoError(t, store.Delete(t.Context(), "/held"))
	require.Empty(t, answered)
	release()
	require.NoError(t, <-answered)
	require.Nil(t, found)

	_, _, err = served.Get(t.Context(), "/held", 0, false)
	require.NoError(t, err)
}
