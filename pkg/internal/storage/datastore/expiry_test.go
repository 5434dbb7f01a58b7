package datastore

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
)

const eventTTL = 3600

func (s *Store) keys(t *testing.T) (keys []string) {
	t.Helper()
	require.NoError(t, s.Each(t.Context(), "/k/", func(e Entry) { keys = append(keys, e.Key) }))
	return keys
}

// keysAt returns the keys that are left after the maintenance at a time.
func (s *Store) keysAt(t *testing.T, now time.Time) []string {
	t.Helper()
	require.NoError(t, errors.Join(s.prepareExpiry(t.Context(), now), s.expire(t.Context(), now)))
	return s.keys(t)
}

func TestAKeyExpiresInADatastoreThatIsNeverOpenForLong(t *testing.T) {
	file := emptyFile(t)
	bubble.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), openStore(t, file)
		store.put(t, "/k/forever", nil)
		_, err := store.served().Create(ctx, "/k/event", nil, eventTTL)
		require.NoError(t, err)
		revision, err := store.served().Create(ctx, "/k/renewed", nil, eventTTL)
		require.NoError(t, err)
		time.Sleep(30 * time.Minute)
		_, _, _, err = store.served().Update(ctx, "/k/renewed", nil, revision, eventTTL)
		require.NoError(t, err)
		store.Close()

		for _, wake := range []struct {
			after time.Duration
			want  []string
		}{
			{29 * time.Minute, []string{"/k/event", "/k/forever", "/k/renewed"}},
			{2 * time.Minute, []string{"/k/forever", "/k/renewed"}},
			{30 * time.Minute, []string{"/k/forever"}},
		} {
			require.NoError(t, Shrink(ctx, file))
			time.Sleep(wake.after)
			store = openStore(t, file)
			awake, cancel := context.WithTimeout(ctx, time.Second)
			store.RunMaintenance(awake)
			cancel()
			require.Equal(t, wake.want, store.keys(t))
			store.Close()
		}
	})
}

func TestACopyKeepsTheDeadlines(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		ctx, store, before := t.Context(), openStore(t, source), time.Now()
		_, err := store.served().Create(ctx, "/k/event", []byte("v"), eventTTL)
		require.NoError(t, err)
		after := time.Now()
		store.Close()

		// The release stored only the time to live, in its datastores and in its snapshots.
		entries := []Entry{{Key: "/k/old", TTL: eventTTL}}
		require.NoError(t, Read(ctx, source, func(e Entry) error {
			e.Value = bytes.Clone(e.Value)
			entries = append(entries, e)
			return nil
		}))
		require.NoError(t, Replace(ctx, source, keepNone, func(put func(Entry) error) (err error) {
			for _, e := range entries {
				err = errors.Join(err, put(e))
			}
			return err
		}))

		const ttl, margin = eventTTL * time.Second, deadlineUnit * time.Second
		restored := before.Add(ttl - time.Second)
		for _, step := range []struct {
			now  time.Time
			want []string
		}{
			{restored, []string{"/k/event", "/k/old"}},
			{after.Add(ttl + margin), []string{"/k/old"}},
			{restored.Add(ttl - time.Second), []string{"/k/old"}},
			{restored.Add(ttl + margin), nil},
		} {
			store = openStore(t, source)
			require.Equal(t, step.want, store.keysAt(t, step.now))
			store.Close()
		}
	})
}
