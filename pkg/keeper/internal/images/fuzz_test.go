package images

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"
)

func contentOf(t *testing.T, s *Store) map[string]string {
	entries, err := os.ReadDir(s.Dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(s.Dir, entry.Name()))
		require.NoError(t, err)
		files[entry.Name()] = string(content)
	}
	return files
}

// checkLoad gives an archive to a store that has an image already.
func checkLoad(t *testing.T, sent []byte) {
	s := &Store{Dir: filepath.Join(t.TempDir(), "images")}
	_, err := s.Load(bytes.NewReader(saved(t, "earlier", "layer")), 1)
	require.NoError(t, err)
	before := contentOf(t, s)
	loaded, err := s.Load(bytes.NewReader(sent), 1)
	beside, listErr := os.ReadDir(filepath.Dir(s.Dir))
	require.NoError(t, listErr)
	require.Len(t, beside, 1)
	files := contentOf(t, s)
	if err != nil {
		require.ErrorAs(t, err, new(BadArchiveError))
		require.NotContains(t, err.Error(), s.Dir)
		require.Equal(t, before, files)
		return
	}
	all, err := s.readNames()
	require.NoError(t, err)
	for _, name := range loaded {
		require.Contains(t, all[name].Blobs, all[name].Manifest)
		var doc manifestOrIndex
		manifest := pull(s, "any/manifests/"+all[name].Manifest.String())
		require.NoError(t, json.Unmarshal(manifest.Body.Bytes(), &doc))
		needed := all[name].Blobs
		if doc.Config != nil {
			for _, part := range append(doc.Layers, *doc.Config) {
				needed = append(needed, part.Digest)
			}
		}
		for _, blob := range needed {
			require.Equal(t, blob, digest.FromBytes(pull(s, "any/blobs/"+blob.String()).Body.Bytes()))
		}
	}
}

func FuzzAnArchiveLoadsWholeOrChangesNothing(f *testing.F) {
	const list = `[{"Config":"c","RepoTags":["app"],"Layers":["l"]}]`
	f.Add([]byte("\x1f\x8b not gzip"))
	f.Add([]byte{})
	var whole bytes.Buffer
	require.NoError(f, writeArchive(&whole, "manifest.json", list, "c", "{}", "l", "layer"))
	f.Add(whole.Bytes())
	f.Add(whole.Bytes()[:520])
	f.Fuzz(checkLoad)
}

func writeArchive(to *bytes.Buffer, namesAndContents ...string) (err error) {
	w := tar.NewWriter(to)
	err = w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: "link", Linkname: "l"})
	for i := 0; i < len(namesAndContents); i += 2 {
		name, content := namesAndContents[i], namesAndContents[i+1]
		headerErr := w.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))})
		_, writeErr := w.Write([]byte(content))
		err = errors.Join(err, headerErr, writeErr)
	}
	return errors.Join(err, w.Close())
}

// Tar's checksums and the digests stop nearly every change to an archive's bytes. So this target builds the archive,
// and puts each document's digest in place of its file's name after a $.
func FuzzAnArchivesDocumentsLeadOnlyToItsBlobs(f *testing.F) {
	const (
		manifest = `{"config":{"digest":"$c"},"layers":[{"digest":"$l"}]}`
		index    = `{"manifests":[{"digest":"$m","annotations":{"io.containerd.image.name":"a.test/b:1"}}]}`
	)
	f.Add(`[{"Config":"c","RepoTags":["app:1"],"Layers":["link","l"]}]`, "", "", `{"rootfs":{"diff_ids":["$l"]}}`, "l")
	f.Add(`[{"Config":"c","RepoTags":["app"],"Layers":["../l"]}]`, "", "", "{}", "../l")
	f.Add(`[{"Config":"none","RepoTags":["app"]}]`, "", "", "{}", "l")
	f.Add("", index, manifest, "{}", "l")
	f.Add("", index, `{"manifests":[{"digest":"$c"},{"digest":"sha256:../names.json"}]}`,
		`{"config":{"digest":"$l"}}`, "l")
	f.Add("", index, `{"manifests":[{"digest":"$c"}],"config":{"digest":"none"}}`,
		`{"config":{"digest":"$l"}}`, "l")
	f.Fuzz(func(t *testing.T, list, index, manifest, config, layerName string) {
		known := []string{"$l", digest.FromString("layer").String()}
		for i, document := range []*string{&config, &manifest, &index} {
			*document = strings.NewReplacer(known...).Replace(*document)
			known = append(known, fmt.Sprintf("$%c", "cmi"[i]), digest.FromString(*document).String())
		}
		var sent bytes.Buffer
		err := writeArchive(&sent,
			"manifest.json", list, "index.json", index, "m", manifest, "c", config, layerName, "layer")
		if err != nil {
			t.Skip("tar cannot hold it")
		}
		checkLoad(t, sent.Bytes())
	})
}

func FuzzAPullGetsOnlyABlobUnderItsDigest(f *testing.F) {
	for _, seed := range []string{
		"library/app/manifests/latest", "a/blobs/" + digest.FromString("layer").String(),
		"a/blobs/names.json", "a/blobs/sha256:../names.json", "../blobs/sha256:",
	} {
		f.Add(seed, "docker.io")
	}
	var sent bytes.Buffer
	const list = `[{"Config":"c","RepoTags":["app"],"Layers":["l"]}]`
	require.NoError(f, writeArchive(&sent, "manifest.json", list, "c", "{}", "l", "layer"))
	s := &Store{Dir: f.TempDir()}
	_, err := s.Load(&sent, 1)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, path, registry string) {
		answer := httptest.NewRecorder()
		target := &url.URL{Path: Prefix + path, RawQuery: url.Values{"ns": {registry}}.Encode()}
		s.ServeHTTP(answer, &http.Request{Method: http.MethodGet, URL: target})
		if answer.Code == http.StatusOK {
			served := digest.FromBytes(answer.Body.Bytes())
			require.Equal(t, answer.Header().Get("Docker-Content-Digest"), served.String())
		} else {
			require.Contains(t, []int{http.StatusNotFound, http.StatusBadRequest}, answer.Code)
		}
	})
}
