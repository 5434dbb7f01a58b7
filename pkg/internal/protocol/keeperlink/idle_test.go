package keeperlink

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASpareRanksBetweenLongFrozenAndRecentClusters(t *testing.T) {
	frozenFor := func(d time.Duration) Status { return Status{Frozen: true, IdleSince: time.Now().Add(-d)} }
	old, spare, recent := frozenFor(time.Hour), Status{Frozen: true, IdleSince: SpareIdleSince}, frozenFor(time.Minute)
	require.Less(t, old.EffectiveIdleSince(), spare.EffectiveIdleSince())
	require.Less(t, spare.EffectiveIdleSince(), recent.EffectiveIdleSince())

	require.True(t, old.RanksBelowSpares())
	for _, stays := range []Status{spare, recent, {IdleSince: old.IdleSince}, {Frozen: true}} {
		require.False(t, stays.RanksBelowSpares(), "%+v", stays)
	}
}
