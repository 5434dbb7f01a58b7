package datastore

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCheckUnchangedNoticesAnotherWriter(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		store := openStore(t, source)
		store.put(t, "/own", []byte("value"))
		require.NoError(t, store.CheckUnchanged(t.Context()))
		openStore(t, source).put(t, "/other", []byte("value"))
		require.ErrorIs(t, store.CheckUnchanged(t.Context()), ErrChanged)
	})
}

func TestPausedNotificationsWaitButWritesDoNot(t *testing.T) {
	store := openStore(t, emptyFile(t))
	waits := func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		_, err := store.served().CurrentRevision(ctx)
		require.NoError(t, err)
		return ctx.Err() != nil
	}
	resume := store.PauseNotifications()
	store.put(t, "/sent/before/the/freeze", []byte("value"))
	require.True(t, waits())
	resume()
	require.False(t, waits())
}
