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

// filesOutside returns all that is under around and not in dir, with its content.
func filesOutside(t *testing.T, around string, dir state.Dir) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(around, func(path string, _ fs.DirEntry, err error) error {
		if path == string(dir) {
			return fs.SkipDir
		}
		content, _ := os.ReadFile(path) // a folder has none
		files[path] = string(content)
		return err
	}))
	return files
}

// The input is what is inside the seal. The archive is built here, as tar's checksums would stop nearly every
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
	f.Add(manifest, "", "snapshots/abcdefghijklmnop.json", []byte(`{"format":1,"data":{"id":"../../outside/cluster","orphaned":true}}`))
	f.Add(manifest, "", "snapshots.json", []byte(`{"format":1,"data":{"keyFile":"../outside/key"}}`))
	f.Add(`{"format":2}`, "", "host.json", []byte("{}"))
	f.Add("[]", "", "host.json", []byte("{}"))
	key, err := agestream.ReadKey(keyFile)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, manifest, link, name string, content []byte) {
		around := t.TempDir()
		dir, outside := state.Dir(filepath.Join(around, "state")), filepath.Join(around, "outside")
		require.NoError(t, errors.Join(os.Mkdir(string(dir), 0o700), os.Mkdir(outside, 0o700), os.WriteFile(filepath.Join(outside, "cluster.json"), []byte(cluster), 0o600)))
		before := filesOutside(t, around, dir)

		var plain bytes.Buffer
		b := &writer{Summary: &Summary{}, archive: tar.NewWriter(&plain)}
		err := b.add(manifestName, bytes.NewReader([]byte(manifest)), int64(len(manifest)), 0o600)
		if link != "" {
			err = errors.Join(err, b.archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: link, Linkname: outside}))
		}
		if errors.Join(err, b.add(name, bytes.NewReader(content), int64(len(content)), 0o600), b.archive.Close()) != nil {
			t.Skip("tar cannot hold it")
		}
		// Not Restore, which flushes the whole file system.
		summary := &Summary{}
		if unpack(t.Context(), tar.NewReader(&plain), dir, summary) == nil {
			require.LessOrEqual(t, summary.Format, format)
			_ = settle(t.Context(), dir, key, []byte("the key"), summary) // it may refuse
		}
		require.Equal(t, before, filesOutside(t, around, dir))
	})
}
