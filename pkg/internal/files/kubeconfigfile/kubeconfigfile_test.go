package kubeconfigfile

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/pkg/internal/bubble"
)

const handWritten = `# my clusters
apiVersion: v1
kind: Config
current-context: prod # careful
x-team: payments
clusters:
# the real one
- name: prod
  cluster: {server: 'https://prod.invalid', certificate-authority: ca.pem}
contexts:
- name: prod
  context: {cluster: prod, user: me}
users:
- name: me
  user:
    token: hunter2 # expires in May
`

func newFile(t *testing.T, content string) File {
	t.Helper()
	f := File{Path: filepath.Join(t.TempDir(), "config")}
	require.NoError(t, os.WriteFile(f.Path, []byte(content), 0o644))
	return f
}

func contentOf(t *testing.T, f File) string {
	t.Helper()
	content, err := os.ReadFile(f.Path)
	require.NoError(t, err)
	return string(content)
}

func add(name string) func(*clientcmdapi.Config) {
	return func(config *clientcmdapi.Config) {
		Merge(config, &clientcmdapi.Config{
			Clusters:  map[string]*clientcmdapi.Cluster{name: {Server: "https://new.invalid"}},
			AuthInfos: map[string]*clientcmdapi.AuthInfo{name: {Token: "new"}},
			Contexts:  map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		})
		config.CurrentContext = name
	}
}

func TestAddingAndRemovingLeavesTheTextAsItWas(t *testing.T) {
	f := newFile(t, handWritten)
	require.NoError(t, f.Edit(t.Context(), add("dev")))
	assert.Contains(t, contentOf(t, f), "current-context: dev # careful")
	info, err := os.Stat(f.Path)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode().Perm())

	require.NoError(t, f.Edit(t.Context(), func(config *clientcmdapi.Config) {
		delete(config.Clusters, "dev")
		delete(config.AuthInfos, "dev")
		delete(config.Contexts, "dev")
		config.CurrentContext = "prod"
	}))
	assert.Equal(t, handWritten, contentOf(t, f))
}

func TestEveryFormOfAKubeconfigKeepsItsEntries(t *testing.T) {
	asJSON, err := yaml.YAMLToJSON([]byte(handWritten))
	require.NoError(t, err)
	for name, c := range map[string]struct {
		content  string
		contexts int
	}{
		"empty":        {"\n", 1},
		"null lists":   {"apiVersion: v1\nkind: Config\nclusters: null\ncontexts: []\n", 1},
		"from Windows": {"\ufeff" + strings.ReplaceAll(handWritten, "\n", "\r\n"), 2},
		"with markers": {"---\n" + handWritten + "---\n", 2},
		"with no kind": {strings.Replace(handWritten, "kind: Config\n", "", 1), 2},
		"JSON":         {string(asJSON), 2},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFile(t, c.content)
			require.NoError(t, f.Edit(t.Context(), add("dev")))
			config, err := clientcmd.LoadFromFile(f.Path)
			require.NoError(t, err)
			assert.Len(t, config.Contexts, c.contexts)
			assert.Equal(t, "new", config.AuthInfos["dev"].Token)
			assert.Equal(t, name == "JSON", json.Valid([]byte(contentOf(t, f))))
		})
	}
}

func TestWhatCannotBeMergedIsLeftAlone(t *testing.T) {
	for content, want := range map[string]string{
		"notes":                          "is not a kubeconfig",
		"# notes\n":                      "is not a kubeconfig",
		"replicas: 3\nusers: []\n":       "is not a kubeconfig",
		"apiVersion: v1\nkind: Secret\n": "is not a kubeconfig",
		"\x7fELF\x00\x01":                "is not a kubeconfig",
		handWritten + "---\nmore: 1\n":   "more than one document",
		handWritten + "- name: me\n":     "kubectl cannot read it",
		"kind: Config\nusers: [{name: dev, user: &u {token: hunter2}}, {name: b, user: *u}]": "anchors",
	} {
		f := newFile(t, content)
		err := f.Edit(t.Context(), add("dev"))
		require.ErrorContains(t, err, want, content)
		assert.NotContains(t, err.Error(), "hunter2")
		assert.Equal(t, content, contentOf(t, f))
	}
	_, err := File{Path: t.TempDir()}.Check()
	require.ErrorContains(t, err, "not a regular file")
	_, err = File{Path: filepath.Join(t.TempDir(), "missing", "config")}.Check()
	require.ErrorContains(t, err, "cannot write")
}

func TestMergeKeepsTheNamespaceAndTheProxy(t *testing.T) {
	config := clientcmdapi.NewConfig()
	config.Clusters["dev"] = &clientcmdapi.Cluster{Server: "https://old.invalid", ProxyURL: "socks5://proxy.invalid"}
	config.Contexts["dev"] = &clientcmdapi.Context{Namespace: "app"}
	add("dev")(config)
	assert.Equal(t, &clientcmdapi.Context{Cluster: "dev", AuthInfo: "dev", Namespace: "app"}, config.Contexts["dev"])
	assert.Equal(t, &clientcmdapi.Cluster{Server: "https://new.invalid", ProxyURL: "socks5://proxy.invalid"},
		config.Clusters["dev"])
}

func TestALinkStaysALink(t *testing.T) {
	dir := t.TempDir()
	link := File{Path: filepath.Join(dir, "link")}
	require.NoError(t, os.Symlink("target", link.Path))
	for _, name := range []string{"creates-the-target", "changes-it"} {
		require.NoError(t, link.Edit(t.Context(), add(name)))
		assert.Contains(t, contentOf(t, File{Path: filepath.Join(dir, "target")}), name)
	}
}

func TestConcurrentEditsLoseNothing(t *testing.T) {
	f := newFile(t, "")
	var edits sync.WaitGroup
	for i := range 8 {
		edits.Go(func() { assert.NoError(t, f.Edit(t.Context(), add(fmt.Sprint("dev", i)))) })
	}
	edits.Wait()
	config, err := f.Check()
	require.NoError(t, err)
	assert.Len(t, config.Contexts, 8)
}

func TestKubectlsLockIsRespected(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		f := newFile(t, handWritten)
		require.NoError(t, os.WriteFile(f.Path+".lock", nil, 0o600))
		require.NoError(t, f.Edit(t.Context(), func(*clientcmdapi.Config) {}), "no change needs no lock")
		require.ErrorContains(t, f.Edit(t.Context(), add("dev")), "remove "+f.Path+".lock")
		assert.Equal(t, handWritten, contentOf(t, f))
		assert.FileExists(t, f.Path+".lock")
	})
}
