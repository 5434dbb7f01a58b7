package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestARestoreRequestIsServedAtMostOnce(t *testing.T) {
	var none v1alpha1.Restore
	first := v1alpha1.Restore{Snapshot: "a"}
	second := v1alpha1.Restore{Snapshot: "a", RequestedAt: "later"}
	var r Restore
	for i, step := range []struct {
		request v1alpha1.Restore
		// pending is whether the request has to be carried out, and served whether that happens before the next step.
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
		// This is how kubectl apply merges the first request with the last.
		{v1alpha1.Restore{Snapshot: "a", RequestedAt: "by the plugin"}, false, false},
		{v1alpha1.Restore{Snapshot: "undo"}, false, false},
		{v1alpha1.Restore{Snapshot: "b", RequestedAt: "by the plugin"}, true, true},
		{v1alpha1.Restore{Snapshot: "a", RequestedAt: "new"}, true, true},
	} {
		r = r.Next(step.request, int64(i), time.Now())
		require.Equal(t, step.pending, r.Pending(), "step %d", i)
		r.Done = r.Done || step.served
	}
}
