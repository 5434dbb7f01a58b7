package state

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
)

// checkRewrite checks that a file either is refused with a clear error, or survives being written and read again.
func checkRewrite[T any](t *testing.T, path string, format int) {
	first, err := Read[T](path)
	if err != nil {
		require.ErrorContains(t, err, path)
		require.NotErrorIs(t, err, os.ErrNotExist, "a damaged file must not pass for a missing one")
		require.Equal(t, format > Format, strings.HasSuffix(err.Error(), "run a newer slipway"))
		return
	}
	require.Equal(t, Format, format)
	require.NoError(t, Write(path, first))
	second, err := Read[T](path)
	require.NoError(t, err)
	want, err := json.Marshal(first)
	require.NoError(t, err)
	got, err := json.Marshal(second)
	require.NoError(t, err)
	require.Equal(t, string(want), string(got))
}

func FuzzAFileIsRefusedOrSurvivesARewrite(f *testing.F) {
	kinds := []func(*testing.T, string, int){
		checkRewrite[Cluster], checkRewrite[KeeperState], checkRewrite[Served], checkRewrite[Keys],
		checkRewrite[Workspace], checkRewrite[Machine], checkRewrite[Snapshot],
		checkRewrite[DatabaseLogin], checkRewrite[Host], checkRewrite[Peers], checkRewrite[VaultServer],
		checkRewrite[SnapshotSettings], checkRewrite[PostgresSettings],
	}
	seeds := []string{"", `{"format":2,"data":{}}`, `{"format":1}`, `{"data":{}}`}
	require.NoError(f, filepath.WalkDir("testdata/format1", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		seeds = append(seeds, string(content))
		return err
	}))
	for _, seed := range seeds {
		for kind := range kinds {
			f.Add(uint8(kind), []byte(seed))
		}
	}
	f.Fuzz(func(t *testing.T, kind uint8, content []byte) {
		path := filepath.Join(t.TempDir(), "file.json")
		require.NoError(t, os.WriteFile(path, content, 0o600))
		var header struct{ Format int }
		if json.Unmarshal(content, &header) != nil {
			header.Format = 0
		}
		kinds[int(kind)%len(kinds)](t, path, header.Format)
	})
}

func FuzzNoErrorShowsAKey(f *testing.F) {
	for _, seed := range [][2]string{
		{`{"token":"`, `"}`}, {`{"secretsKey":"`, `"}`}, {`{"token":`, `}`}, {`{"accessCA":"`, `"}`},
		{`{"token":"`, "\n"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		dir := ClusterDir(t.TempDir())
		content := `{"format":1,"data":` + before + "hunter2" + after + "}"
		require.NoError(t, os.WriteFile(dir.File(keysFile), []byte(content), 0o600))
		if _, err := dir.Keys(); err != nil {
			require.NotContains(t, err.Error(), "hunter2")
		}
	})
}

func FuzzANameFromOutsideIsOneElementOfAPath(f *testing.F) {
	for _, seed := range []string{
		"abcdefghijklmnop", "abcdefghijklmnop\n", "..", "a/../..", v1alpha1.ClusterURLPath("ws", "dev") + "/api",
		v1alpha1.ClusterURLPath("..", "dev"), v1alpha1.VaultURLPath("ws") + "/v1/", v1alpha1.VaultURLPath(""),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var names []string
		if id, err := ParseID(text); err == nil {
			names = append(names, string(id))
		}
		if namePattern.MatchString(text) {
			names = append(names, text)
		}
		if logicalCluster, name, rest, ok := SplitVirtualPath(text); ok {
			names = append(names, logicalCluster, name)
			require.Contains(t, []string{text, text + "/"}, v1alpha1.ClusterURLPath(logicalCluster, name)+rest)
			require.Equal(t, 1, strings.Count(string(ObjectName(logicalCluster, name)), "_"),
				"two objects could have this name")
		}
		if logicalCluster, rest, ok := SplitVaultPath(text); ok {
			names = append(names, logicalCluster)
			require.Contains(t, []string{text, text + "/"}, v1alpha1.VaultURLPath(logicalCluster)+rest)
		}
		for _, name := range names {
			require.Equal(t, "/folder/"+name, filepath.Join("/folder", name))
			require.False(t, strings.ContainsAny(name, "/\x00\n"))
		}
	})
}
