package usercontext

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/pkg/internal/kube"
)

const (
	teamA = "https://kcp.invalid/clusters/root:a"
	teamB = "https://kcp.invalid/clusters/root:b"
)

// setUp points $KUBECONFIG to an empty file, and to one whose context "kcp" is in teamA. It returns both paths.
func setUp(t *testing.T) (first, second string) {
	t.Helper()
	first, second = filepath.Join(t.TempDir(), "first"), filepath.Join(t.TempDir(), "second")
	content, err := kube.Kubeconfig("kcp", &clientcmdapi.Cluster{Server: teamA}, &clientcmdapi.AuthInfo{Token: "kcp"})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(first, nil, 0o600))
	require.NoError(t, os.WriteFile(second, content, 0o600))
	t.Setenv("KUBECONFIG", strings.Join([]string{first, second}, string(filepath.ListSeparator)))
	return first, second
}

func load(t *testing.T) Kubeconfig {
	t.Helper()
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	k, err := Load(clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}))
	require.NoError(t, err)
	return k
}

// edit changes a file as another program would.
func edit(t *testing.T, path string, change func(*clientcmdapi.Config)) {
	t.Helper()
	config, err := clientcmd.LoadFromFile(path)
	require.NoError(t, err)
	change(config)
	require.NoError(t, clientcmd.WriteToFile(*config, path))
}

// newEntry returns an entry for a Cluster dev. Its name is the id.
func newEntry(t *testing.T, workspace, id string) Entry {
	t.Helper()
	content, err := kube.Kubeconfig(id,
		&clientcmdapi.Cluster{Server: "https://front.invalid"}, &clientcmdapi.AuthInfo{Token: "cluster"})
	require.NoError(t, err)
	entry, err := NewEntry(content, Origin{Workspace: Workspace{workspace, "kcp", "kcp"}, Cluster: "dev", ID: id})
	require.NoError(t, err)
	return entry
}

func use(t *testing.T, entry Entry) string {
	t.Helper()
	name, err := load(t).Use(t.Context(), entry)
	require.NoError(t, err)
	require.Equal(t, name, load(t).Merged.CurrentContext)
	return name
}

func names[T any](entries map[string]T) []string { return slices.Sorted(maps.Keys(entries)) }

func requireWorkspace(t *testing.T, want string) {
	t.Helper()
	config, err := DefaultWorkspaceConfig()
	require.NoError(t, err)
	require.Equal(t, want, config.Host)
	require.Equal(t, "kcp", config.BearerToken)
}

func TestTheWayBackSurvivesAContextThatHasMoved(t *testing.T) {
	_, second := setUp(t)
	use(t, newEntry(t, teamA, "one"))
	edit(t, second, func(config *clientcmdapi.Config) { config.Clusters["kcp"].Server = teamB })
	requireWorkspace(t, teamA)

	removed, current, err := load(t).Remove(t.Context(), teamA, []string{"dev"})
	require.NoError(t, err)
	assert.Equal(t, []string{"one"}, removed)
	assert.Equal(t, "root:a@kcp.invalid/kcp", current)
	assert.Equal(t, teamB, load(t).Merged.Clusters["kcp"].Server)
	requireWorkspace(t, teamA)
}

func TestALoginIsNotSentToAnotherKCP(t *testing.T) {
	setUp(t)
	use(t, newEntry(t, "https://other.invalid/clusters/root:a", "one"))
	_, err := DefaultWorkspaceConfig()
	require.ErrorContains(t, err, "not a kcp workspace")
}

func TestACopyByKubectlWSIsAWorkspace(t *testing.T) {
	first, _ := setUp(t)
	entry := newEntry(t, teamA, "one")
	entry.ShareWorkspaceUser()
	use(t, entry)
	edit(t, first, func(config *clientcmdapi.Config) { config.Clusters["one"].Server = teamB })
	requireWorkspace(t, teamB)
}

func TestOnlyTheSameClustersEntriesAreReplacedOrRemoved(t *testing.T) {
	setUp(t)
	use(t, newEntry(t, teamA, "deleted"))
	use(t, newEntry(t, teamB, "other"))
	entry := newEntry(t, teamA, "recreated")
	entry.ShareWorkspaceUser()
	use(t, entry)
	require.Equal(t, []string{"kcp", "other", "recreated"}, names(load(t).Merged.Contexts))

	_, current, err := load(t).Remove(t.Context(), teamA, []string{"dev"})
	require.NoError(t, err)
	assert.Equal(t, "kcp", current)
	left := load(t).Merged
	for _, got := range [][]string{names(left.Contexts), names(left.Clusters), names(left.AuthInfos)} {
		assert.Equal(t, []string{"kcp", "other"}, got)
	}
}

func TestTheUsersOwnContextsAreRespected(t *testing.T) {
	first, _ := setUp(t)
	use(t, newEntry(t, teamA, "one"))
	edit(t, first, func(config *clientcmdapi.Config) {
		config.Contexts = map[string]*clientcmdapi.Context{
			"renamed": {Cluster: "one", AuthInfo: "one", Namespace: "app"},
			"own":     {Cluster: "one", AuthInfo: "robot"},
		}
	})
	require.Equal(t, "renamed", use(t, newEntry(t, teamA, "one")))
	assert.Equal(t, "app", load(t).Merged.Contexts["renamed"].Namespace)

	removed, _, err := load(t).Remove(t.Context(), teamA, []string{"dev"})
	require.NoError(t, err)
	assert.Equal(t, []string{"renamed"}, removed)
	assert.Equal(t, []string{"kcp", "own"}, names(load(t).Merged.Contexts))
	assert.Contains(t, load(t).Merged.Clusters, "one")
}

func TestAnEntryIsRenewedInTheFileThatHasIt(t *testing.T) {
	first, second := setUp(t)
	edit(t, second, func(config *clientcmdapi.Config) {
		newEntry(t, teamA, "one").AddTo(config)
		config.AuthInfos["one"].Token = "expired"
	})
	use(t, newEntry(t, teamA, "one"))
	assert.Empty(t, clientcmd.GetConfigFromFileOrDie(first).Contexts)
	assert.Equal(t, "cluster", clientcmd.GetConfigFromFileOrDie(second).AuthInfos["one"].Token)
}
