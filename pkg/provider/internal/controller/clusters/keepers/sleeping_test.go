package keepers

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

func sleepingCluster(t *testing.T) (state.Dir, *state.Cluster) {
	host, err := state.Open(t.TempDir())
	require.NoError(t, err)
	record := &state.Cluster{ID: state.NewID(), Lifecycle: state.Active, Power: v1alpha1.PowerAuto}
	record.Release.Binary = filepath.Join(t.TempDir(), "k3s")
	keys, err := state.NewKeys(record.ID)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(record.Release.Binary, nil, 0o700))
	require.NoError(t, host.Create(record, keys))
	dir := host.Cluster(record.ID)
	require.NoError(t, dir.SaveServed(state.Served{Version: "v1.35.1+k3s1"}))
	require.NoError(t, dir.SaveKeeperState(state.KeeperState{Asleep: true}))
	keepAll := func(string) bool { return true }
	require.NoError(
		t,
		datastore.Replace(t.Context(), datastore.SourceFor(dir), keepAll, func(put func(datastore.Entry) error) error {
			return put(datastore.Entry{Key: "/large", Value: make([]byte, 100_000)})
		}),
	)
	return host, record
}

func TestASleepingClusterHasAFaultWhileItCouldNotWake(t *testing.T) {
	host, record := sleepingCluster(t)
	dir := host.Cluster(record.ID)
	cut := func(content []byte) []byte { return content[:len(content)/2] }
	remove := func([]byte) []byte { return nil }
	spoilKey := func(content []byte) []byte { return bytes.Replace(content, []byte("BEGIN RSA"), []byte("BEGIN"), 1) }
	spoilPage := func(content []byte) []byte {
		const pageSize = 4096
		copy(content[len(content)/pageSize*2/3*pageSize:], bytes.Repeat([]byte{0xff}, pageSize))
		return content
	}
	bubble.Test(t, func(t *testing.T) {
		k := NewManager(host, keeperlink.Client{Dir: host}, func(kcpwatch.Key) {})
		defer k.Close()
		k.Track(record)
		kcptest.Go(t, k.CheckSleeping)
		later := func() keeperlink.Status {
			kcptest.Advance(6 * time.Second)
			return *k.Status(record.ID)
		}
		healthy := later()
		require.Equal(t, keeperlink.Asleep, healthy.State)

		for _, test := range []struct {
			path    string
			damage  func([]byte) []byte
			message string
		}{
			{dir.File("keys.json"), cut, "keys are damaged.*put keys.json back"},
			{dir.File("keys.json"), spoilKey, "keys are damaged"},
			{dir.File("keys.json"), remove, "keys are missing"},
			{dir.File("served.json"), cut, "state files.*put them back"},
			{dir.DatastoreFile(), spoilPage, "datastore is damaged.*kubectl slipway restore"},
			{dir.DatastoreFile(), remove, "datastore is missing"},
			{record.Release.Binary, remove, "k3s is not on the host"},
		} {
			good, err := os.ReadFile(test.path)
			require.NoError(t, err)
			require.NoError(t, os.Remove(test.path))
			if damaged := test.damage(bytes.Clone(good)); damaged != nil {
				require.NoError(t, os.WriteFile(test.path, damaged, 0o600))
			}
			status := later()
			require.NotEqual(t, healthy, status, test.message)
			require.NotEmpty(t, status.Fault.State)
			require.Regexp(t, test.message, status.Fault.Message)

			require.NoError(t, os.WriteFile(test.path, good, 0o600))
			require.Equal(t, healthy, later())
		}

		t.Log("a file that cannot be opened is not called damaged") // a link to itself stops even root
		for _, path := range []string{dir.File("keys.json"), dir.File("served.json"), dir.DatastoreFile()} {
			require.NoError(t, os.Rename(path, path+".aside"))
			require.NoError(t, os.Symlink(path, path))
			require.Equal(t, startcheck.Explain(startcheck.ErrInaccessible), later().Fault, path)
			require.NoError(t, os.Rename(path+".aside", path))
			require.Equal(t, healthy, later())
		}

		t.Log("a repair is seen even if it keeps the file's size and time")
		keys := dir.File("keys.json")
		good, err := os.ReadFile(keys)
		require.NoError(t, err)
		for _, content := range [][]byte{make([]byte, len(good)), good} {
			require.NoError(t, os.WriteFile(keys+".new", content, 0o600))
			require.NoError(t, os.Chtimes(keys+".new", time.Time{}, time.Unix(1, 0)))
			require.NoError(t, os.Rename(keys+".new", keys))
			require.Equal(t, bytes.Equal(content, good), later().Fault == keeperlink.Fault{})
		}

		t.Log("one that has never served may have an empty datastore")
		require.NoError(t, dir.SaveServed(state.Served{}))
		require.NoError(t, os.Truncate(dir.DatastoreFile(), 0))
		require.Zero(t, later().Fault)
	})
}
