package state

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestAClusterIsMadeAndRemovedWhole(t *testing.T) {
	dir := openTemp(t)
	cluster := &Cluster{ID: NewID(), Lifecycle: Active, Owner: Owner{UID: "u"}}
	keys, err := NewKeys(cluster.ID)
	require.NoError(t, err)
	require.NoError(t, dir.Create(cluster, keys))
	require.NoError(t, os.MkdirAll(dir.Path("clusters", tempPrefix+"killed", "data"), 0o700))

	ids, err := dir.IDs()
	require.NoError(t, err)
	require.Equal(t, []ID{cluster.ID}, ids)
	loaded, err := dir.Cluster(cluster.ID).Load()
	require.NoError(t, err)
	require.Equal(t, cluster, loaded)
	loadedKeys, err := dir.Cluster(cluster.ID).Keys()
	require.NoError(t, err)
	require.Equal(t, keys, loadedKeys)

	require.NoError(t, dir.Remove(cluster.ID))
	require.NoError(t, dir.Remove(cluster.ID))
	require.NoError(t, dir.RemoveTempDirs())
	left, err := os.ReadDir(dir.Path("clusters"))
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestAFileThatCannotBeReadSaysWhy(t *testing.T) {
	for content, want := range map[string]string{
		`{"format": 2, "data": "anything"}`: "has format 2",
		`{"data": {}}`:                      "no format version",
		`{"format": 1, "data": {"id": 1}}`:  "is damaged",
		`{"format": 1, "da`:                 "is damaged",
	} {
		dir := ClusterDir(t.TempDir())
		require.NoError(t, os.WriteFile(dir.File(clusterFile), []byte(content), 0o600))
		_, err := dir.Load()
		require.ErrorContains(t, err, want)
		require.NotErrorIs(t, err, os.ErrNotExist)
	}
}

// The files are from a real run, with the path of k3s replaced. They must never be edited.
func TestFormat1Opens(t *testing.T) {
	cluster, err := ClusterDir("testdata/format1").Load()
	require.NoError(t, err)
	require.Equal(t, Active, cluster.Lifecycle)
	require.Equal(t, "root:demo", cluster.Owner.Workspace)
	require.NotEmpty(t, cluster.Owner.UID)
	require.NotEmpty(t, cluster.Owner.LogicalCluster)
	require.Equal(t, Release{Version: "v1.35.1+k3s1", Binary: "/opt/k3s", Channel: "stable"}, cluster.Release)
	require.Equal(t, Network{"10.42.0.0/16", "10.43.0.0/16", "cluster.local"}, cluster.Network)
	require.Equal(t, []string{string(cluster.ID) + "." + DefaultDomain}, cluster.ServerNames)
	require.Len(t, cluster.AdminCertificates, 1)
	require.Equal(t, "default/hello-kubeconfig", cluster.AdminCertificates[0].Secret)
	require.Len(t, cluster.AdminCertificates[0].Fingerprint, 64)

	// A release that worked out another revision from the same file would restart every cluster.
	served, err := ClusterDir("testdata/format1").Served()
	require.NoError(t, err)
	require.Equal(t, Served{Version: "v1.35.1+k3s1", Revision: cluster.Revision()}, served)
}

func TestOnlyAnIDParses(t *testing.T) {
	_, err := ParseID(string(NewID()))
	require.NoError(t, err)
	for _, text := range []string{"", "..", "../aaaaaaaaaaaaa", "AAAAAAAAAAAAAAAA", "aaaaaaaaaaaaaaaa\n"} {
		_, err := ParseID(text)
		require.Error(t, err, text)
	}
}

// The file is from a real run, with a login and the release added. It must never be edited.
func TestAWorkspaceOfFormat1Opens(t *testing.T) {
	dir := Dir("testdata/format1")
	names, err := dir.Workspaces().List()
	require.NoError(t, err)
	require.Len(t, names, 1)
	w, err := dir.Workspaces().Load(names[0])
	require.NoError(t, err)
	require.Equal(t, &Workspace{
		LogicalCluster: names[0],
		Path:           "root:demo",
		Released:       true,
		Logins:         map[ID]string{"6t3ets4lhdsangvm": "0123456789abcdef"},
		Binding: Binding{
			Name:     "slipway.dev-7oj90",
			UID:      "483ed3ce-3f52-482d-9048-1fc59b3f7a60",
			Endpoint: "https://127.0.0.1:26549/services/apiexport/312pbstrv5hw1mh6/slipway.dev",
		},
	}, w)
	_, err = dir.Workspaces().Load("../cluster")
	require.Error(t, err)
}

// The file is from a real run, with the path of k3s replaced and the cluster asleep. It must never be edited.
func TestAKeeperStateOfFormat1Opens(t *testing.T) {
	dir := ClusterDir("testdata/format1")
	keeperState, err := dir.KeeperState()
	require.NoError(t, err)
	cluster, err := dir.Load()
	require.NoError(t, err)
	require.True(t, keeperState.Asleep)
	require.Equal(t, "a", keeperState.Slot)
	require.Equal(t, cluster.Revision(), keeperState.LastKnownGood.Revision())
	require.True(t, cluster.ShouldRun(keeperState), "a cluster from before spec.power never sleeps")
}

// The files are from a real run, with its paths replaced. They must never be edited.
func TestAClusterWithNodesOfFormat1Opens(t *testing.T) {
	dir := ClusterDir("testdata/format1/nodes")
	cluster, err := dir.Load()
	require.NoError(t, err)
	served, err := dir.Served()
	require.NoError(t, err)
	require.Equal(t, served.Revision, cluster.Revision())
	require.True(t, cluster.Nodes.Endpoint.IsValid() && cluster.Nodes.Pools && cluster.Controllers.ForNodes)

	machines, unreadable, err := Dir("testdata/format1").Machines().List(cluster.ID)
	require.NoError(t, err)
	require.Empty(t, unreadable)
	require.Len(t, machines, 1)
	m := machines[0]
	require.Equal(t,
		[]any{cluster.Owner, "p", "small", m.Name, v1alpha1.ClaimReady},
		[]any{m.Owner, m.Pool, m.Class, m.ID, m.Phase})
	require.NotContains(t, []string{m.PoolUID, m.SpecHash, m.Labels[v1alpha1.PoolLabel]}, "")
}
