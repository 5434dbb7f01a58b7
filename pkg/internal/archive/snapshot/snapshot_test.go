package snapshot

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// The files are from a real run, whose key opens nothing else. They must never be edited.
func fixture(t *testing.T) ([]byte, *agestream.Key) {
	key, err := agestream.ReadKey("testdata/format1/snapshot.key")
	require.NoError(t, err)
	content, err := os.ReadFile("testdata/format1/cluster.snapshot")
	require.NoError(t, err)
	return content, key
}

func TestASnapshotOfFormat1BecomesAClone(t *testing.T) {
	content, key := fixture(t)
	header, _, err := Check(bytes.NewReader(content), key)
	require.NoError(t, err)
	require.Equal(t, []string{"v1.35.1+k3s1", "10.43.0.0/16", "Flannel"}, []string{
		header.Version, header.Network.ServiceCIDR, string(header.CNI),
	})

	host, err := state.Open(filepath.Join(t.TempDir(), "state"))
	require.NoError(t, err)
	id := state.NewID()
	keys, err := state.NewKeys(id)
	require.NoError(t, err)
	require.NoError(t, host.Create(&state.Cluster{ID: id}, keys))
	target := Target{Dir: host.Cluster(id), ID: id, Mark: "mark"}
	require.NoError(t, Load(t.Context(), bytes.NewReader(content), key, target))
	mark, err := LoadedMark(t.Context(), host.Cluster(id))
	require.NoError(t, err)
	require.Equal(t, "mark", mark)

	// Transplanting a Secret again works only if it is encrypted under the clone's own key.
	transplant, err := k3s.CloneFilter(t.Context(), keys.SecretsKey, keys.SecretsKey)
	require.NoError(t, err)
	var names []string
	require.NoError(
		t,
		datastore.Read(t.Context(), datastore.SourceFor(host.Cluster(id)), func(e datastore.Entry) error {
			names = append(names, e.Key)
			_, err := transplant(&e)
			return err
		}),
	)
	require.Subset(t, names, []string{
		"/registry/secrets/default/db", "/registry/namespaces/default", "/registry/services/specs/default/kubernetes",
	})
	for _, foreign := range []string{
		"/bootstrap/", "k3s-serving", "/leases/kube-system/", "kube-system/extension-apiserver-authentication\n",
		"kube-root-ca",
	} {
		require.NotContains(t, strings.Join(names, "\n")+"\n", foreign)
	}
}

func TestDataIsCopiedThoughItsVersionRecordIsLost(t *testing.T) {
	content, key := fixture(t)
	host, err := state.Open(filepath.Join(t.TempDir(), "state"))
	require.NoError(t, err)
	cluster := &state.Cluster{ID: state.NewID(), Release: state.Release{Version: "v1.35.1+k3s1"}}
	keys, err := state.NewKeys(cluster.ID)
	require.NoError(t, err)
	require.NoError(t, host.Create(cluster, keys))
	dir := host.Cluster(cluster.ID)
	_, err = Take(t.Context(), io.Discard, key, dir, cluster)
	require.ErrorIs(t, err, ErrNeverServed)

	require.NoError(t, Load(t.Context(), bytes.NewReader(content), key, Target{Dir: dir, ID: cluster.ID}))
	for range 2 { // first it is missing, and then it is damaged
		contents, err := Take(t.Context(), io.Discard, key, dir, cluster)
		require.NoError(t, err)
		require.Equal(t, cluster.Release.Version, contents.Version)
		require.NoError(t, os.WriteFile(filepath.Join(string(dir), "served.json"), []byte("{"), 0o600))
	}
}

func TestWhatIsNotAWholeSnapshotIsRefused(t *testing.T) {
	content, key := fixture(t)
	var plain []byte
	require.NoError(t, key.Open(bytes.NewReader(content), func(r io.Reader) (err error) {
		plain, err = io.ReadAll(r)
		return err
	}))
	check := func(plain []byte) error {
		return parse(bytes.NewReader(plain), func(_ Header, entries Entries) error {
			return entries(func(datastore.Entry) error { return nil })
		})
	}
	require.NoError(t, check(plain))
	for size := 0; size < len(plain); size += 1 + size/20 {
		require.ErrorIs(t, check(plain[:size]), agestream.ErrDamaged, size)
	}
	changed := slices.Clone(plain)
	changed[len(plain)/2] ^= 1
	require.ErrorIs(t, check(changed), agestream.ErrDamaged)
	require.ErrorIs(t, check(append(slices.Clone(plain), 0)), agestream.ErrDamaged)
	require.ErrorIs(t, check(bytes.Replace(plain, []byte("snapshot 1"), []byte("snapshot 2"), 1)), ErrNewer)
}
