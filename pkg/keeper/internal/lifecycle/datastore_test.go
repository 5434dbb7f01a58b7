package lifecycle

import (
	"bytes"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

func TestDamageToARunningDatastoreIsReportedUntilItIsRepaired(t *testing.T) {
	f := setUpWorlds(t)
	bubble.Test(t, func(t *testing.T) {
		w := newWorld(t, f, v1alpha1.PowerOn)
		defer w.close()
		// This value spans many pages, and no boot reads it.
		putLarge := func(put func(datastore.Entry) error) error {
			return put(datastore.Entry{Key: "/registry/large", Value: bytes.Repeat([]byte("large"), 20_000)})
		}
		keepAll := func(string) bool { return true }
		require.NoError(t, datastore.Replace(t.Context(), datastore.SourceFor(w.dir), keepAll, putLarge))
		good, err := os.ReadFile(w.dir.DatastoreFile())
		require.NoError(t, err)
		settle(w)

		const pageSize = 4096
		damaged := bytes.Clone(good)
		middlePage := len(good) / pageSize * 2 / 3
		copy(damaged[middlePage*pageSize:], bytes.Repeat([]byte{0xff}, pageSize))
		require.NoError(t, os.WriteFile(w.dir.DatastoreFile(), damaged, 0o600))
		w.advance(time.Minute) // SQLite's idle connections end, and their caches with them
		_, err = w.slots()[0].config.Store.List(t.Context(), "/registry/")
		require.Error(t, err, "a list that breaks off must not look complete")

		for range 20 {
			w.advance(checkInterval)
			require.Equal(t, keeperlink.DataMissing, w.status().State)
		}
		require.Regexp(t, "damaged.*kubectl slipway restore", w.status().Message)
		require.Equal(t, http.StatusServiceUnavailable, w.request())

		require.NoError(t, os.WriteFile(w.dir.DatastoreFile(), good, 0o600))
		settle(w)
		checkRequest(w)
	})
}

func TestWhichChangesOfTheSizeAreReported(t *testing.T) {
	for _, tc := range []struct {
		limitMB, reportedMB, nowMB float64
		want                       bool
	}{
		{200, 10, 13.9, false},
		{200, 10, 14, true},
		{200, 10, 6, true},
		{200, 159.9, 160, true},
		{200, 160, 159.9, true},
		{6, 1, 1.9, false},
		{6, 1, 2, true},
		{0, 1, 1.9, false},
		{0, 1, 2, true},
	} {
		now := datastore.Usage{Bytes: int64(tc.nowMB * 1e6), Quota: datastore.Quota{Bytes: int64(tc.limitMB * 1e6)}}
		require.Equal(t, tc.want, isNotable(int64(tc.reportedMB*1e6), now), "%+v", tc)
	}
}

func TestTheSizeIsReportedAwakeAndAsleep(t *testing.T) {
	f := setUpWorlds(t)
	bubble.Test(t, func(t *testing.T) {
		w := newWorld(t, f, v1alpha1.PowerOn)
		defer w.close()
		putObject := func(put func(datastore.Entry) error) error {
			return put(datastore.Entry{Key: "/registry/secrets/a/b"})
		}
		keepAll := func(string) bool { return true }
		require.NoError(t, datastore.Replace(t.Context(), datastore.SourceFor(w.dir), keepAll, putObject))
		settle(w)
		store := w.slots()[0].config.Store
		resize := func(bytes int) keeperlink.Status {
			require.NoError(t, store.Update(t.Context(), "/registry/secrets/a/b", make([]byte, bytes)))
			w.advance(0)
			return w.status()
		}
		empty := w.status().DatastoreBytes
		require.Positive(t, empty)
		require.Equal(t, empty, resize(1000).DatastoreBytes)
		require.Equal(t, empty+3e6, resize(3e6).DatastoreBytes)
		require.False(t, resize(3e6+10).OverQuota)

		w.apply(func(c *state.Cluster) { c.Policy.MaxDatastoreMB = 2 })
		w.advance(0)
		require.True(t, w.status().OverQuota)
		require.ErrorContains(t, store.Update(t.Context(), "/registry/secrets/a/b", make([]byte, 4e6)), "holds 3.0 MB")

		resize(3e6 + 20)
		w.setPower(v1alpha1.PowerOff)
		settle(w)
		off := keeperlink.StatusFromFiles(&w.cluster, state.Served{}, w.keeperState())
		require.Equal(t, empty+3e6+20, off.DatastoreBytes)
		require.True(t, off.OverQuota)
	})
}
