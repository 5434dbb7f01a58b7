package datastore

import (
	"context"
	"testing"

	"github.com/k3s-io/kine/pkg/server"
	"github.com/stretchr/testify/require"
)

func TestAHeldReadSeesWhatHappensBeforeItsRelease(t *testing.T) {
	store := openStore(t, emptyFile(t))
	served := servedBackend{store.backend, store}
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
	result := make(chan error, 1)
	go func() {
		var err error
		_, found, err = served.Get(t.Context(), "/held", 0, false)
		result <- err
	}()
	<-read

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, _, err = served.Get(cancelled, "/held", 0, false)
	require.ErrorIs(t, err, context.Canceled)

	require.NoError(t, store.Delete(t.Context(), "/held"))
	require.Empty(t, result)
	release()
	require.NoError(t, <-result)
	require.Nil(t, found)

	_, _, err = served.Get(t.Context(), "/held", 0, false)
	require.NoError(t, err)
}
