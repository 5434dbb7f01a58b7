package keeper

import (
	"bytes"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

func TestDamageToARunningDatastoreIsReportedUntilItIsMended(t *testing.T) {
	fitProcess(t)
	m := newMaterials(t)
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, m, v1alpha1.PowerOn)
		defer w.close()
		// A value of many pages, which no start reads.
		large := datastore.Entry{Key: "/registry/large", Value: bytes.Repeat([]byte("large"), 20_000)}
		keepAll := func(string) bool { return true }
		require.NoError(t, datastore.Replace(t.Context(), datastore.Of(w.dir), keepAll, func(put func(datastore.Entry) error) error {
			return put(large)
		}))
		good, err := os.ReadFile(w.dir.DatastoreFile())
		require.NoError(t, err)
		w.rest()

		const pageSize = 4096
		damaged, middle := bytes.Clone(good), len(good)/pageSize*2/3*pageSize
		copy(damaged[middle:], bytes.Repeat([]byte{0xff}, pageSize))
		require.NoError(t, os.WriteFile(w.dir.DatastoreFile(), damaged, 0o600))
		w.pass(time.Minute) // SQLite's idle connections end, and their caches with them
		_, err = w.slots()[0].config.Store.List(t.Context(), "/registry/")
		require.Error(t, err, "a list that breaks off must not pass for a whole one")

		for range 20 {
			w.pass(checkInterval)
			require.Equal(t, keeperlink.DataMissing, w.status().State)
		}
		require.Regexp(t, "damaged.*kubectl slipway restore", w.status().Message)
		require.Equal(t, http.StatusServiceUnavailable, w.answer())

		require.NoError(t, os.WriteFile(w.dir.DatastoreFile(), good, 0o600))
		w.rest()
		w.checkRequest()
	})
}

func TestAKeeperTakesUpKeysThatAreMended(t *testing.T) {
	fitProcess(t)
	m := newMaterials(t)
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, m, v1alpha1.PowerAuto)
		defer w.close()
		w.rest()
		path := w.dir.File("keys.json")
		good, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, good[:len(good)/2], 0o600))
		w.launch()
		_, err = w.last.servingCertificate(nil)
		require.Error(t, err)

		require.NoError(t, os.WriteFile(path, good, 0o600))
		_, err = w.last.servingCertificate(nil)
		require.NoError(t, err)
	})
}
