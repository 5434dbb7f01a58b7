package clusters

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

func TestWhichSnapshotARequestMeans(t *testing.T) {
	deadline := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	created := func(uid types.UID, offset time.Duration) *v1alpha1.Snapshot {
		return &v1alpha1.Snapshot{ObjectMeta: metav1.ObjectMeta{UID: uid, CreationTimestamp: metav1.NewTime(deadline.Add(offset))}}
	}
	for name, c := range map[string]struct {
		bound  types.UID
		object *v1alpha1.Snapshot
		want   bool
	}{
		"none":                             {"", nil, false},
		"one that was created in time":     {"", created("a", -time.Second), true},
		"one that got the name days later": {"", created("a", 48*time.Hour), false},
		"the one that it is bound to":      {"a", created("a", -time.Second), true},
		"another of that name":             {"a", created("b", -time.Second), false},
	} {
		require.Equal(t, c.want, snapshotRef{uid: c.bound, deadline: deadline}.matches(c.object, deadline.Add(72*time.Hour)), name)
	}
}

func TestARestoreIsNotDoneUntilItsVersionHasBeenSaved(t *testing.T) {
	const older, newer = "v1.34.1+k3s1", "v1.35.1+k3s1"
	p, _ := newPass(t)
	p.object.Spec.Secrets.Enabled = new(false)
	dir := p.records.dir.Cluster(p.record.ID)
	require.NoError(t, dir.SaveServed(state.Served{Version: newer}))
	// The snapshot has been loaded.
	require.NoError(t, datastore.Replace(t.Context(), datastore.Of(dir), k3s.OfIdentity, func(put func(datastore.Entry) error) error {
		return put(datastore.Entry{Key: k3s.LoadedKey, Value: []byte("mark")})
	}))
	p.record.Power, p.record.Release = v1alpha1.PowerOff, state.Release{Version: newer}
	p.record.Restore = state.Restore{
		Restore: v1alpha1.Restore{Snapshot: "then"}, Mark: "mark", Load: &state.PendingLoad{Version: older, Release: state.Release{Version: older}},
	}
	require.NoError(t, p.records.save(p.record))

	// A folder in its place fails the write, even for root.
	served := filepath.Join(string(dir), "served.json")
	require.NoError(t, errors.Join(os.Remove(served), os.MkdirAll(filepath.Join(served, "in the way"), 0o700)))
	require.ErrorContains(t, p.concludeLoad(t.Context()), "version")
	record, err := dir.Load()
	require.NoError(t, err)
	require.True(t, record.Restore.Pending())
	require.Equal(t, v1alpha1.PowerOff, record.Power, "a keeper could start the newer k3s on the older data")

	require.NoError(t, os.RemoveAll(served))
	require.NoError(t, p.concludeLoad(t.Context()))
	record, err = dir.Load()
	require.NoError(t, err)
	now, err := dir.Served()
	require.NoError(t, err)
	require.True(t, record.Restore.Done)
	require.NotEqual(t, v1alpha1.PowerOff, record.Power)
	require.Equal(t, []string{older, older}, []string{record.Release.Version, now.Version})
}
