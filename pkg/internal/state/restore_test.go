package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestARestoreRequestIsServedAtMostOnce(t *testing.T) {
	first, second, none := v1alpha1.Restore{Snapshot: "a"}, v1alpha1.Restore{Snapshot: "a", RequestedAt: "later"}, v1alpha1.Restore{}
	var r Restore
	for i, step := range []struct {
		request v1alpha1.Restore
		// pending is whether it is to be served, and served whether that happens before the next step.
		pending, served bool
	}{
		{first, true, false},
		{none, false, false},
		{first, true, true}, // it was withdrawn before it was served
		{none, false, false},
		{first, false, false},
		{second, true, true},
		{first, false, false},
		{second, false, false},
		{v1alpha1.Restore{Snapshot: "undo", RequestedAt: "by the plugin"}, true, true},
		{v1alpha1.Restore{Snapshot: "a", RequestedAt: "by the plugin"}, false, false}, // as kubectl apply of the first merges it
		{v1alpha1.Restore{Snapshot: "undo"}, false, false},
		{v1alpha1.Restore{Snapshot: "b", RequestedAt: "by the plugin"}, true, true},
		{v1alpha1.Restore{Snapshot: "a", RequestedAt: "new"}, true, true},
	} {
		r = r.Next(step.request, int64(i), time.Now())
		require.Equal(t, step.pending, r.Pending(), "step %d", i)
		r.Done = r.Done || step.served
	}
}
