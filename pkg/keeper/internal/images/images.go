// Package images keeps the images that a tenant has loaded, and serves them to the cluster's nodes as a
// registry's mirror.
//
// Its folder holds each blob under its SHA-256, and names.json, which is written after them.
package images

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"

	"slipway.dev/slipway/pkg/internal/state"
)

// Prefix starts the paths of the registry protocol.
const Prefix = "/v2/"

const namesFile = "names.json"

// Store is one cluster's images.
type Store struct {
	Dir string

	changing sync.Mutex
}

// names holds the images by their full names, each with a tag.
type names map[string]image

type image struct {
	Manifest digest.Digest `json:"manifest"`
	// Blobs are all that it needs.
	Blobs []digest.Digest `json:"blobs"`
}

func (s *Store) names() (names, error) {
	stored, err := state.Read[names](filepath.Join(s.Dir, namesFile))
	if errors.Is(err, os.ErrNotExist) {
		return names{}, nil
	} else if err != nil {
		return nil, err
	}
	return *stored, nil
}

// blob needs a valid digest.
func (s *Store) blob(d digest.Digest) string { return filepath.Join(s.Dir, d.Encoded()) }

// Clear forgets all the images.
func (s *Store) Clear() error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := os.Remove(filepath.Join(s.Dir, namesFile)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.RemoveAll(s.Dir)
}

// collect removes the files that no name needs, and returns the size of the rest.
func (s *Store) collect() (size int64, err error) {
	all, err := s.names()
	if err != nil {
		return 0, err
	}
	needed := []string{namesFile}
	for _, image := range all {
		for _, d := range image.Blobs {
			needed = append(needed, d.Encoded())
		}
	}
	entries, err := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if !slices.Contains(needed, entry.Name()) {
			err = errors.Join(err, os.Remove(filepath.Join(s.Dir, entry.Name())))
		} else if info, failure := entry.Info(); failure == nil {
			size += info.Size()
		}
	}
	return size, err
}

var pullPath = regexp.MustCompile(`^` + Prefix + `(.+)/(manifests|blobs)/([^/]+)$`)

// ServeHTTP answers a pull. At a 404, containerd goes on to the next mirror, or to the registry itself.
func (s *Store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	match := pullPath.FindStringSubmatch(r.URL.Path)
	if match == nil || (r.Method != http.MethodGet && r.Method != http.MethodHead) {
		http.NotFound(w, r)
		return
	}
	wanted := digest.Digest(match[3])
	if wanted.Validate() != nil {
		all, err := s.names()
		if err != nil {
			http.Error(w, "the list of images cannot be read", http.StatusInternalServerError)
			return
		}
		if wanted = all[r.URL.Query().Get("ns")+"/"+match[1]+":"+match[3]].Manifest; wanted == "" {
			http.NotFound(w, r)
			return
		}
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	if match[2] == "manifests" {
		doc, err := s.document(wanted)
		if err != nil {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", doc.mediaType())
	}
	w.Header().Set("Docker-Content-Digest", wanted.String())
	http.ServeFile(w, r, s.blob(wanted))
}
