package backup

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
)

// filesOutside returns the content of every file that is under parent and not in dir.
func filesOutside(t *testing.T, parent string, dir state.Dir) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(parent, func(path string, _ fs.DirEntry, err error) error {
		if path == string(dir) {
			return fs.SkipDir
		}
		content, _ := os.ReadFile(path) // a folder has none
		files[path] = string(content)
		return err
	}))
	return files
}

// The input is a decrypted backup. The archive is built here, as tar's checksums would stop nearly every
// change to its bytes. Its link leads to a folder beside the state folder.
func FuzzARestoreChangesNothingOutsideItsFolder(f *testing.F) {
	const (
		manifest = `{"format":1,"stateDir":"/old"}`
		folder   = "clusters/abcdefghijklmnop"
		cluster  = `{"format":1,"data":{"id":"abcdefghijklmnop","release":{"binary":"/old/k3s/k3s"}}}`
	)
	f.Add(manifest, "names/dev", folder+"/cluster.json", []byte(cluster))
	f.Add(manifest, "names/dev", "names/dev/cluster.json", []byte(cluster))
	f.Add(manifest, "names/dev", "../outside/cluster.json", []byte("changed"))
	f.Add(manifest, folder, "host.json", []byte("{}"))
	f.Add(manifest, "names/../"+folder, "host.json", []byte("{}"))
	f.Add(manifest, "", "snapshots/abcdefghijklmnop.json",
		[]byte(`{"format":1,"data":{"id":"../../outside/cluster","orphaned":true}}`))
	f.Add(manifest, "", "snapshots.json", []byte(`{"format":1,"data":{"keyFile":"../outside/key"}}`))
	f.Add(`{"format":2}`, "", "host.json", []byte("{}"))
	f.Add("[]", "", "host.json", []byte("{}"))
	key, err := agestream.ReadKey(keyFile)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, manifest, link, name string, content []byte) {
		parent := t.TempDir()
		dir := state.Dir(filepath.Join(parent, "state"))
		outside := filepath.Join(parent, "outside")
		require.NoError(t, os.Mkdir(string(dir), 0o700))
		require.NoError(t, os.Mkdir(outside, 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(outside, "cluster.json"), []byte(cluster), 0o600))
		before := filesOutside(t, parent, dir)

		var plain bytes.Buffer
		a := archive{tar: tar.NewWriter(&plain), dir: "/old"}
		err := a.addBytes(manifestName, []byte(manifest))
		if link != "" {
			header := &tar.Header{Typeflag: tar.TypeSymlink, Name: link, Linkname: outside}
			err = errors.Join(err, a.tar.WriteHeader(header))
		}
		if errors.Join(err, a.addBytes(name, content), a.tar.Close()) != nil {
			t.Skip("tar cannot hold it")
		}
		// Restore itself would flush the whole file system.
		r := &restorer{dir: dir, key: key, keyContent: []byte("the key")}
		if r.unpack(t.Context(), tar.NewReader(&plain)) == nil {
			require.LessOrEqual(t, r.Format, format)
			_ = r.adapt(t.Context()) // It may refuse the backup.
		}
		require.Equal(t, before, filesOutside(t, parent, dir))
	})
}
