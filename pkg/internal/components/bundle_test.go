package components

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestABundleNeedsNoCacheAndNoGo(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", dir+"/cache")
	t.Setenv("PATH", dir+"/path")
	for _, c := range All {
		p, err := c.pin()
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(fakeProgram(t, p.binary), []byte("pinned "+c.Name), 0o700))
		t.Setenv(c.EnvVar(), fakeProgram(t, dir+"/path/"+c.Name))
		switch c.Name {
		case K3s.Name:
			fakeProgram(t, p.assetPath()+"/coredns.yaml")
		case ESO.Name:
			fakeProgram(t, p.assetPath())
		}
	}
	stale := fakeProgram(t, dir+"/made/libexec/slipway/k3s/manifests/of-an-earlier-release.yaml")
	require.NoError(t, Bundle(t.Context(), dir+"/made", io.Discard))
	require.NoFileExists(t, stale)
	require.NoDirExists(t, dir+"/made/libexec/slipway/vault")

	require.NoError(t, os.Rename(dir+"/made", dir+"/moved"))
	executable = func() (string, error) { return dir + "/moved/bin/slipway", nil }
	t.Cleanup(func() { executable = os.Executable })
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv("HOME", "")
	for _, c := range []Component{KCP, K3s, ESO, Shim, Pause} {
		path, err := c.Find("")
		require.NoError(t, err)
		require.Equal(t, dir+"/path/"+c.Name, path, "the environment wins")

		t.Setenv(c.EnvVar(), "")
		path, err = c.Resolve(t.Context(), "", io.Discard)
		require.NoError(t, err)
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, "pinned "+c.Name, string(content))
	}
	manifests, err := K3s.Asset(t.Context(), io.Discard)
	require.NoError(t, err)
	require.FileExists(t, filepath.Join(manifests, "coredns.yaml"))
	crds, err := ESO.Asset(t.Context(), io.Discard)
	require.NoError(t, err)
	require.FileExists(t, crds)

	t.Setenv(Vault.EnvVar(), "")
	t.Setenv("PATH", "")
	path, err := Vault.Find("")
	require.NoError(t, err, "clusters work without it")
	require.Empty(t, path)
}

func TestABundledKCPOfAnotherReleaseIsRefused(t *testing.T) {
	dir := t.TempDir()
	t.Setenv(KCP.EnvVar(), "")
	executable = func() (string, error) { return dir + "/bin/slipway", nil }
	t.Cleanup(func() { executable = os.Executable })
	kcp := fakeProgram(t, dir+"/libexec/slipway/kcp/kcp")
	keyFile := filepath.Join(filepath.Dir(kcp), pinKeyFile)
	for range 2 { // with no key, and with another
		_, err := KCP.Find("")
		require.ErrorContains(t, err, "over the old files")
		require.False(t, KCP.IsPinnedBuild(kcp))
		require.NoError(t, os.WriteFile(keyFile, []byte("kcp-0123456789abcdef"), 0o600))
	}
	require.NoError(t, os.WriteFile(keyFile, []byte(KCP.PinKey()), 0o600))
	require.True(t, KCP.IsPinnedBuild(kcp))
}
