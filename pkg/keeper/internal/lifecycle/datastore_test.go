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
