package queue

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAKeyIsTriedAfterGrowingPausesUntilItSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, began := New[string](time.Second, 3*time.Second), time.Now()
		var tries []time.Duration
		succeeded := make(chan struct{})
		stop := q.Start(t.Context(), 2, func(_ context.Context, key string) {
			tries = append(tries, time.Since(began))
			if len(tries) < 4 {
				q.RetryIfFailed(key, errors.New("not yet"))
				return
			}
			q.RetryIfFailed(key, nil)
			close(succeeded)
		})
		q.Add("a")
		<-succeeded
		stop()
		require.Equal(t, []time.Duration{0, time.Second, 3 * time.Second, 6 * time.Second}, tries)
		require.Zero(t, q.NumRequeues("a"))
	})
}

func TestNoWorkBeginsAfterTheContextHasEnded(t *testing.T) {
	q := New[string](time.Second, time.Second)
	q.Add("a")
	q.Add("b")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var worked []string
	q.Start(ctx, 1, func(_ context.Context, key string) {
		worked = append(worked, key)
		cancel()
	})()
	require.Equal(t, []string{"a"}, worked)
}
