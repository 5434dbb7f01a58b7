package snapshots

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzAScheduleComesAgainAndNotTooSoon(f *testing.F) {
	for _, seed := range []string{
		"0 3 * * *", "* * * * *", "@daily", "@every 1s", "@every -1h", "0 0 30 2 *", "TZ=Europe/Paris", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		times, err := parseSchedule(text)
		if err != nil {
			return
		}
		now := time.Now()
		first := times.Next(now)
		require.True(t, first.After(now))
		require.GreaterOrEqual(t, times.Next(first).Sub(first), min(minInterval, time.Minute))
	})
}
