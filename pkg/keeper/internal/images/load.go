package images

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"slipway.dev/slipway/pkg/internal/state"
)

const (
	maxFiles = 10_000
	// maxDepth is how many indexes may lead to a manifest.
	maxDepth = 3
	// maxParts is how many blobs all the names together may list. It bounds the keeper's memory, and names.json.
	maxParts = 20_000
)

var gzipMagic, zstdMagic = []byte{0x1f, 0x8b}, []byte{0x28, 0xb5, 0x2f, 0xfd}

// BadArchiveError is the uploader's to mend.
type BadArchiveError struct{ error }

func bad(format string, args ...any) error { return BadArchiveError{fmt.Errorf(format, args...)} }

// upload is an archive whose files have become blobs. No name in it is ever used as a path.
type upload struct {
	*Store
	files map[string]oci.Descriptor
	room  int64
	// parts counts the blobs that have been looked for.
	parts int
}

// Load adds the images of an archive, as docker save writes it or in the OCI layout, and returns their
// names. After a failure the store is as it was. Zero is no bound.
func (s *Store) Load(archive io.Reader, maxMB int) (loaded []string, err error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := os.Mkdir(s.Dir, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	used, err := s.collect()
	if err != nil {
		return nil, err
	}
	defer s.collect() //nolint:errcheck // the next load does it again
	u := upload{s, map[string]oci.Descriptor{}, int64(cmp.Or(maxMB, 1<<30))<<20 - used, 0}
	if err := u.unpack(archive); errors.Is(err, errFull) {
		return nil, bad("the cluster's images would take over %d MB: forget the earlier ones with kubectl slipway load --clear", maxMB)
	} else if err != nil {
		return nil, err
	}
	found, err := u.images()
	if err != nil {
		return nil, err
	} else if len(found) == 0 {
		return nil, bad("the archive names no image: save it by its name and tag, not by its id")
	}
	all, err := s.names()
	if err != nil {
		return nil, err
	}
	maps.Copy(all, found)
	parts := 0
	for _, image := range all {
		if parts += len(image.Blobs); parts > maxParts {
			return nil, bad("the cluster's images would have over %d layers: forget the earlier ones with kubectl slipway load --clear", maxParts)
		}
	}
	return slices.Sorted(maps.Keys(found)), state.Write(filepath.Join(s.Dir, namesFile), &all)
}

var (
	errFull         = errors.New("there is no room")
	errTooManyParts = bad("the archive's images have over %d layers together", maxParts)
)

func (u *upload) unpack(archive io.Reader) (err error) {
	buffered := bufio.NewReader(archive)
	if start, _ := buffered.Peek(len(gzipMagic)); !bytes.Equal(start, gzipMagic) {
		archive = buffered
	} else if archive, err = gzip.NewReader(buffered); err != nil {
		return bad("the archive cannot be read: %w", err)
	}
	links := map[string]string{}
	for files := tar.NewReader(archive); len(u.files)+len(links) < maxFiles; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			for name, target := range links { // docker save writes a layer that two images share once
				u.files[name] = u.files[target]
			}
			return nil
		} else if err != nil {
			return bad("this is not a whole tar archive, as from docker save: %w", err)
		}
		switch name := path.Clean(header.Name); {
		case header.Typeflag == tar.TypeSymlink:
			links[name] = path.Join(path.Dir(name), header.Linkname) //nolint:gosec // it is only a key
		case header.Typeflag != tar.TypeReg:
		case header.Size > u.room:
			return errFull
		default:
			u.room -= max(header.Size, 4096)
			if u.files[name], err = u.keep(files); err != nil {
				if _, ofHost := errors.AsType[*fs.PathError](err); !ofHost {
					err = bad("the archive ends within %.100q: %w", name, err)
				}
				return err
			}
		}
	}
	return bad("the archive has over %d files", maxFiles)
}

// keep stores a blob, and describes it as a layer.
func (u *upload) keep(content io.Reader) (blob oci.Descriptor, err error) {
	draft, err := os.CreateTemp(u.Dir, "draft")
	if err != nil {
		return blob, err
	}
	defer draft.Close()
	buffered, hash := bufio.NewReader(content), digest.SHA256.Digester()
	switch start, _ := buffered.Peek(len(zstdMagic)); {
	case bytes.HasPrefix(start, gzipMagic):
		blob.MediaType = oci.MediaTypeImageLayerGzip
	case bytes.Equal(start, zstdMagic):
		blob.MediaType = oci.MediaTypeImageLayerZstd
	default:
		blob.MediaType = oci.MediaTypeImageLayer
	}
	if blob.Size, err = io.Copy(io.MultiWriter(draft, hash.Hash()), buffered); err != nil {
		return blob, err
	}
	if err := draft.Sync(); err != nil {
		return blob, err
	}
	blob.Digest = hash.Digest()
	return blob, os.Rename(draft.Name(), u.blob(blob.Digest))
}

// images prefers Docker's list, which names only the platform whose layers are there.
func (u *upload) images() (names, error) {
	var (
		saved []struct {
			Config           string
			RepoTags, Layers []string
		}
		index oci.Index
		found = names{}
	)
	dockerErr, layoutErr := u.decode(u.files["manifest.json"].Digest, &saved), u.decode(u.files[oci.ImageIndexFile].Digest, &index)
	if dockerErr != nil && layoutErr != nil {
		return nil, bad("the archive has no manifest.json or index.json: make it with docker save, or in the OCI layout")
	}
	for _, entry := range saved {
		manifest := oci.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageManifest, Config: u.files[path.Clean(entry.Config)]}
		manifest.Config.MediaType = oci.MediaTypeImageConfig
		if len(entry.Layers) > maxParts {
			return nil, errTooManyParts
		}
		// A node checks these too, unless it has a layer of that digest already.
		var config struct{ RootFS oci.RootFS }
		_ = u.decode(manifest.Config.Digest, &config) // one that is missing is reported below
		for i, name := range entry.Layers {
			layer, listed := u.files[path.Clean(name)], config.RootFS.DiffIDs
			if layer.MediaType == oci.MediaTypeImageLayer && i < len(listed) && listed[i].Validate() == nil && listed[i].Algorithm() == digest.SHA256 && listed[i] != layer.Digest {
				return nil, bad("the layer %.100q is not the one that its image lists", name)
			}
			manifest.Layers = append(manifest.Layers, layer)
		}
		raw, err := json.Marshal(manifest)
		if u.room -= int64(max(len(raw), 4096)); u.room < 0 || len(saved) > maxParts {
			return nil, bad("the cluster's images leave no room for another")
		}
		kept, keepErr := u.keep(bytes.NewReader(raw))
		if err := cmp.Or(err, keepErr); err != nil {
			return nil, err
		}
		for _, name := range entry.RepoTags {
			if err := u.name(found, name, kept.Digest); err != nil {
				return nil, err
			}
		}
	}
	if len(found) > 0 {
		return found, nil
	}
	for _, entry := range index.Manifests {
		// The second may be only a tag.
		if name := cmp.Or(entry.Annotations["io.containerd.image.name"], entry.Annotations[oci.AnnotationRefName]); strings.ContainsAny(name, ":/") {
			if err := u.name(found, name, entry.Digest); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

func (u *upload) name(found names, name string, manifest digest.Digest) error {
	full, err := reference.ParseDockerRef(name)
	if err != nil {
		return bad("the image name %.100q: %w", name, err)
	}
	blobs := map[digest.Digest]bool{}
	if whole := u.gather(blobs, manifest, 0); u.parts > maxParts {
		return errTooManyParts
	} else if !whole {
		return bad("the archive lacks a part of the image %s", name)
	}
	found[full.String()] = image{manifest, slices.Sorted(maps.Keys(blobs))}
	return nil
}

// gather reports whether a manifest is whole, or one of an index's is.
func (u *upload) gather(blobs map[digest.Digest]bool, manifest digest.Digest, depth int) (whole bool) {
	if u.parts++; blobs[manifest] || u.parts > maxParts {
		return false // it has been counted
	}
	doc, err := u.document(manifest)
	if err != nil || depth > maxDepth {
		return false
	}
	blobs[manifest] = true
	for _, entry := range doc.Manifests {
		whole = u.gather(blobs, entry.Digest, depth+1) || whole
	}
	if doc.Config == nil {
		return whole
	}
	for _, part := range append(doc.Layers, *doc.Config) {
		if u.parts++; u.parts > maxParts || part.Digest.Validate() != nil {
			return false
		} else if _, err := os.Stat(u.blob(part.Digest)); err != nil {
			return false
		}
		blobs[part.Digest] = true
	}
	return true
}

// document is a manifest or an index.
type document struct {
	MediaType         string
	Config            *oci.Descriptor
	Layers, Manifests []oci.Descriptor
}

func (s *Store) document(d digest.Digest) (doc document, err error) {
	err = s.decode(d, &doc)
	return doc, err
}

func (d document) mediaType() string {
	if d.Config == nil {
		return cmp.Or(d.MediaType, oci.MediaTypeImageIndex)
	}
	return cmp.Or(d.MediaType, oci.MediaTypeImageManifest)
}
