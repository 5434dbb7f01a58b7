package queue

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

func TestAKeyIsRetriedWithBackoffUntilItsErrorNeedsNoRetry(t *testing.T) {
	for name, last := range map[string]error{"success": nil, "stalled": reconcile.Stalled("Invalid", "change it")} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				q, began := New[string](time.Second, 3*time.Second), time.Now()
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				var tries []time.Duration
				q.Add("a")
				q.Run(ctx, 2, func(context.Context, string) error {
					tries = append(tries, time.Since(began))
					if len(tries) < 4 {
						return errors.New("not yet")
					}
					return last
				})
				require.Equal(t, []time.Duration{0, time.Second, 3 * time.Second, 6 * time.Second}, tries)
				require.Zero(t, q.NumRequeues("a"))
			})
		})
	}
}

func TestNoWorkBeginsAfterTheContextHasEnded(t *testing.T) {
	q := New[string](time.Second, time.Second)
	q.AddAll([]string{"a", "b"})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var worked []string
	q.Run(ctx, 1, func(_ context.Context, key string) error {
		worked = append(worked, key)
		cancel()
		return nil
	})
	require.Equal(t, []string{"a"}, worked)
}

func TestASkippedKeyKeepsItsBackoff(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		q, results := New[string](time.Second, time.Hour), []error{io.EOF, io.EOF, ErrSkipped}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		q.Add("a")
		q.Run(ctx, 1, func(context.Context, string) (err error) {
			err, results = results[0], results[1:]
			return err
		})
		require.Empty(t, results)
		require.Equal(t, 2, q.NumRequeues("a"))
	})
}
