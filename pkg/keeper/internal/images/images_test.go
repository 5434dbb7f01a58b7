package images

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"
)

func archive(t *testing.T, files map[string]string) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for name, content := range files {
		require.NoError(t, w.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}))
		_, err := w.Write([]byte(content))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.Bytes()
}

func saved(t *testing.T, name, layer string) []byte {
	return archive(t, map[string]string{
		"../../l": layer, "c": "{}",
		"manifest.json": `[{"Config":"c","RepoTags":["` + name + `"],"Layers":["../../l"]}]`,
	})
}

func pull(s *Store, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, httptest.NewRequest(http.MethodGet, Prefix+path, nil)) //nolint:noctx // nothing waits
	return w
}

func TestALoadedImageIsServedUntilItsTagMoves(t *testing.T) {
	s := &Store{Dir: t.TempDir()}
	for _, layer := range []string{"one", "two"} {
		loaded, err := s.Load(bytes.NewReader(saved(t, "example.test/app", layer)), 1)
		require.NoError(t, err)
		require.Equal(t, []string{"example.test/app:latest"}, loaded)
		require.Contains(t, pull(s, "app/manifests/latest?ns=example.test").Body.String(), digest.FromString(layer))
		require.Equal(t, layer, pull(s, "app/blobs/"+digest.FromString(layer).String()).Body.String())
	}
	for _, path := range []string{
		"app/blobs/" + digest.FromString("one").String(), "app/manifests/latest?ns=other.test",
		"app/blobs/names.json", "app/blobs/sha256:..%2Fkeys.json",
	} {
		require.Equal(t, http.StatusNotFound, pull(s, path).Code, path)
	}
	require.NoError(t, s.Clear())
	require.Equal(t, http.StatusNotFound, pull(s, "app/manifests/latest?ns=example.test").Code)
}

func TestAGzippedOCILayoutWithTwoNamesLoads(t *testing.T) {
	manifest := fmt.Sprintf(`{"config":{"digest":%q},"layers":[{"digest":%q}]}`,
		digest.FromString("{}"), digest.FromString("layer"))
	entry := func(name string) string {
		return fmt.Sprintf(`{"digest":%q,"annotations":{"io.containerd.image.name":%q}}`,
			digest.FromString(manifest), name)
	}
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := w.Write(archive(t, map[string]string{
		"a": "{}", "b": "layer", "c": manifest,
		"index.json": `{"manifests":[` + entry("a.test/b:1") + "," + entry("a.test/b:2") + `]}`,
	}))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	s := &Store{Dir: t.TempDir()}
	_, err = s.Load(&zipped, 1)
	require.NoError(t, err)
	require.Equal(t, manifest, pull(s, "b/manifests/2?ns=a.test").Body.String())
}

func TestABadArchiveLeavesNothing(t *testing.T) {
	s := &Store{Dir: t.TempDir()}
	whole := saved(t, "app", strings.Repeat("x", 9000))
	for want, content := range map[string][]byte{
		"not a whole tar":  []byte(strings.Repeat("rubbish", 100)),
		"ends within":      archive(t, map[string]string{"l": strings.Repeat("x", 9000)})[:5000],
		"no manifest.json": archive(t, map[string]string{"bin/sh": "x"}),
		"lacks a part":     bytes.Replace(whole, []byte(`["../../l"]`), []byte(`["../../m"]`), 1),
		"names no image":   bytes.Replace(whole, []byte(`["app"]`), []byte(`[     ]`), 1),
		"not the one that": archive(t, map[string]string{
			"l": "junk", "c": `{"rootfs":{"diff_ids":["` + digest.FromString("layer").String() + `"]}}`,
			"manifest.json": `[{"Config":"c","RepoTags":["app"],"Layers":["l"]}]`,
		}),
		"must be lowercase": saved(t, "a.test/App", "x"),
		"over 20000 layers": saved(t, strings.Repeat(`app","`, 8000)+"app", "x"),
		"over 1 MB":         saved(t, "app", strings.Repeat("x", 1<<20+1)),
	} {
		_, err := s.Load(bytes.NewReader(content), 1)
		require.ErrorAs(t, err, new(BadArchiveError), want)
		require.ErrorContains(t, err, want)
		left, err := os.ReadDir(s.Dir)
		require.NoError(t, err)
		require.Empty(t, left, want)
	}
}
