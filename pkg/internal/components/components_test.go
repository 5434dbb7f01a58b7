package components

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
)

func fakeProgram(t *testing.T, path string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, nil, 0o700))
	return path
}

func TestWhichBinaryWins(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", dir)
	t.Setenv("PATH", dir+"/path")
	t.Setenv("SLIPWAY_K3S", "")
	finds := func(given, want string) {
		t.Helper()
		got, err := K3s.Find(given)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	finds("", "")
	_, err := K3s.Resolve(t.Context(), "", nil)
	require.ErrorContains(t, err, "go is not on PATH")

	p, err := K3s.pin()
	require.NoError(t, err)
	finds("", fakeProgram(t, p.binary))
	finds("", fakeProgram(t, dir+"/path/k3s"))
	t.Setenv("SLIPWAY_K3S", fakeProgram(t, dir+"/env"))
	finds("", dir+"/env")
	finds(fakeProgram(t, dir+"/flag"), dir+"/flag")

	t.Setenv("SLIPWAY_K3S", dir+"/missing")
	_, err = K3s.Find("")
	require.ErrorContains(t, err, "SLIPWAY_K3S does not name a program")
}

func TestEachPinHasItsOwnCacheKey(t *testing.T) {
	restamped := K3s
	restamped.stamps = []string{"other"}
	base := newPin(K3s, []byte("mod"), []byte("sum"), "/cache").binary
	require.Equal(t, base, newPin(K3s, []byte("mod"), []byte("sum"), "/cache").binary)
	require.NotEqual(t, base, newPin(K3s, []byte("mod"), []byte("other"), "/cache").binary)
	require.NotEqual(t, base, newPin(restamped, []byte("mod"), []byte("sum"), "/cache").binary)

	one, other := K3s, K3s
	one.patches = []patch{kcpPatch, {edits: []edit{{file: "file", from: "from", to: "one"}}}}
	other.patches = []patch{kcpPatch, {edits: []edit{{file: "file", from: "from", to: "other"}}}}
	require.NotEqual(t, newPin(one, nil, nil, "/cache").binary, newPin(other, nil, nil, "/cache").binary)

	guarded := KCP
	guarded.patches = slices.Clone(KCP.patches)
	guarded.patches[0].files = slices.Clone(kcpPatch.files)
	guarded.patches[0].files[0].content += "// changed"
	require.NotEqual(t, newPin(KCP, nil, nil, "/cache").binary, newPin(guarded, nil, nil, "/cache").binary)
}

func TestKCPIsNotTakenFromPath(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", dir)
	t.Setenv("PATH", dir+"/path")
	t.Setenv("SLIPWAY_KCP", "")
	onPath := fakeProgram(t, dir+"/path/kcp")
	p, err := KCP.pin()
	require.NoError(t, err)
	fakeProgram(t, p.binary)

	found, err := KCP.Find("")
	require.NoError(t, err)
	require.Equal(t, p.binary, found)
	require.True(t, KCP.IsPinnedBuild(found))

	found, err = KCP.Find("kcp")
	require.NoError(t, err)
	require.Equal(t, onPath, found)
	require.False(t, KCP.IsPinnedBuild(found))
}

func TestAnEditNeedsItsTextOnce(t *testing.T) {
	source := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(source, "file"), []byte("once twice twice"), 0o600))
	require.ErrorContains(t, edit{file: "file", from: "never", to: "x"}.apply(source),
		"file has the text to replace 0 times")
	require.ErrorContains(t, edit{file: "file", from: "twice", to: "x"}.apply(source),
		"file has the text to replace 2 times")
	require.ErrorContains(t, edit{file: "file", from: "once", through: "never"}.apply(source), "file lacks the end")
	require.NoError(t, edit{file: "file", from: "once", to: "x"}.apply(source))
	content, _ := os.ReadFile(filepath.Join(source, "file"))
	require.Equal(t, "x twice twice", string(content))
}

func TestTwoBuildsAtOnceAreOne(t *testing.T) {
	p := newPin(Component{Name: "gofmt", pkg: "cmd/gofmt"}, []byte("module pin\n"), nil, t.TempDir())
	var outputs [2]bytes.Buffer
	var builds sync.WaitGroup
	for i := range outputs {
		builds.Go(func() { assert.NoError(t, p.build(t.Context(), &outputs[i])) })
	}
	builds.Wait()
	require.Equal(t, 1, strings.Count(outputs[0].String()+outputs[1].String(), "gofmt: built in"))
	require.NoError(t, exec.CommandContext(t.Context(), p.binary).Run())
}

func TestAModuleWithNoChecksumIsRefused(t *testing.T) {
	mod := "module pin\n\nrequire github.com/spf13/pflag v1.0.5\n"
	p := newPin(Component{Name: "x", pkg: "github.com/spf13/pflag"}, []byte(mod), nil, t.TempDir())
	require.ErrorContains(t, p.build(t.Context(), &bytes.Buffer{}), "missing go.sum entry")
	require.False(t, fileinfo.Exists(p.binary))
}

func TestTheEstimateFollowsThePace(t *testing.T) {
	require.Equal(t, 4*time.Minute, firstEstimate(16*time.Minute, 500, 1000, 2))
	require.Equal(t, 8*time.Minute, remaining(8*time.Minute, 0, 0, 100))
	require.Equal(t, 4*time.Minute, remaining(8*time.Minute, 4*time.Minute, 50, 100))
	require.Equal(t, 8*time.Minute, remaining(8*time.Minute, 12*time.Minute, 50, 100))
}

func TestOpenBaoWinsAndCondaIsTheLastResort(t *testing.T) {
	dir := t.TempDir()
	for name, value := range map[string]string{
		"XDG_CACHE_HOME": dir, "PATH": dir + "/path", "SLIPWAY_VAULT": "", "MAMBA_EXE": "", "CONDA_EXE": "",
	} {
		t.Setenv(name, value)
	}
	_, err := Vault.Resolve(t.Context(), "", io.Discard)
	require.ErrorIs(t, err, ErrNoInstaller)

	const failing = "#!/bin/sh\necho no such package; exit 1\n"
	require.NoError(t, os.WriteFile(fakeProgram(t, dir+"/path/mamba"), []byte(failing), 0o700))
	_, err = Vault.Resolve(t.Context(), "", io.Discard)
	require.ErrorContains(t, err, "install vault: mamba: exit status 1: no such package")

	vault, bao := fakeProgram(t, dir+"/path/vault"), fakeProgram(t, dir+"/path/bao")
	for want, c := range map[string]Component{bao: Vault, vault: Vault.WithoutAlternative()} {
		got, err := c.Find("")
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}
