// Package images stores the images that a tenant has loaded, and serves them to the cluster's nodes as a registry
// mirror.
//
// The store's folder holds each blob under its SHA-256, and names.json, which is written after the blobs.
package images

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"sync"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
	"slipway.dev/slipway/pkg/internal/state"
)

// Prefix starts the paths of the registry protocol.
const Prefix = "/v2/"

const (
	namesFile = "names.json"
	// maxJSONSize is the size up to which registries accept a manifest.
	maxJSONSize = 4 << 20
)

// Store is one cluster's images.
type Store struct {
	Dir string

	// mu is held by Load and Clear. Pulls do not take it.
	mu sync.Mutex
}

// imagesByName is the content of namesFile. Its keys are full references, with a registry and a tag.
type imagesByName map[string]image

type image struct {
	Manifest digest.Digest `json:"manifest"`
	// Blobs lists all that the image needs, including its manifests.
	Blobs []digest.Digest `json:"blobs"`
}

func (s *Store) readNames() (imagesByName, error) {
	return state.ReadOrZero[imagesByName](filepath.Join(s.Dir, namesFile))
}

// blobPath returns a blob's path. The caller must have validated the digest.
func (s *Store) blobPath(d digest.Digest) string { return filepath.Join(s.Dir, d.Encoded()) }

// Clear removes all the images.
func (s *Store) Clear() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// namesFile goes first, so that it never lists a blob that is missing.
	if err := os.RemoveAll(filepath.Join(s.Dir, namesFile)); err != nil {
		return err
	}
	return os.RemoveAll(s.Dir)
}

// collectGarbage removes the files that no image needs, and returns the size of the rest.
func (s *Store) collectGarbage() (size int64, err error) {
	all, err := s.readNames()
	if err != nil {
		return 0, err
	}
	needed := sets.New(namesFile)
	for _, image := range all {
		for _, d := range image.Blobs {
			needed.Insert(d.Encoded())
		}
	}

	entries, err := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if !needed.Has(entry.Name()) {
			err = errors.Join(err, os.Remove(filepath.Join(s.Dir, entry.Name())))
			continue
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
	}
	return size, err
}

// readJSON decodes a blob. The digest may come from the archive or the request, and need not be valid.
func (s *Store) readJSON(d digest.Digest, into any) error {
	if err := d.Validate(); err != nil {
		return err
	}
	if fileinfo.Size(s.blobPath(d)) > maxJSONSize {
		return errors.New("the blob is too large for a manifest")
	}
	raw, err := os.ReadFile(s.blobPath(d))
	if err != nil {
		return err
	}
	return json.Unmarshal(raw, into)
}

// manifestOrIndex is an image manifest if it has a Config, and otherwise an index.
type manifestOrIndex struct {
	MediaType         string
	Config            *oci.Descriptor
	Layers, Manifests []oci.Descriptor
}

func (m manifestOrIndex) mediaType() string {
	if m.Config == nil {
		return cmp.Or(m.MediaType, oci.MediaTypeImageIndex)
	}
	return cmp.Or(m.MediaType, oci.MediaTypeImageManifest)
}

var pullPath = regexp.MustCompile(`^` + Prefix + `(.+)/(manifests|blobs)/([^/]+)$`)

// ServeHTTP answers a pull. After a 404, containerd tries the next mirror, or the registry itself.
func (s *Store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	match := pullPath.FindStringSubmatch(r.URL.Path)
	if match == nil || (r.Method != http.MethodGet && r.Method != http.MethodHead) {
		http.NotFound(w, r)
		return
	}
	repository, kind, tagOrDigest := match[1], match[2], match[3]

	blob := digest.Digest(tagOrDigest)
	if blob.Validate() != nil {
		all, err := s.readNames()
		if err != nil {
			http.Error(w, "the list of images cannot be read", http.StatusInternalServerError)
			return
		}
		// containerd tells a mirror the name of the registry in ns.
		if blob = all[r.URL.Query().Get("ns")+"/"+repository+":"+tagOrDigest].Manifest; blob == "" {
			http.NotFound(w, r)
			return
		}
	}

	contentType := "application/octet-stream"
	if kind == "manifests" {
		var manifest manifestOrIndex
		if s.readJSON(blob, &manifest) != nil {
			http.NotFound(w, r)
			return
		}
		contentType = manifest.mediaType()
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Docker-Content-Digest", blob.String())
	http.ServeFile(w, r, s.blobPath(blob))
}
