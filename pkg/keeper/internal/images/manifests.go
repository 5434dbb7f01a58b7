package images

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// savedImage is an entry of the manifest.json that docker save writes. Config and Layers name files.
type savedImage struct {
	Config           string
	RepoTags, Layers []string
}

// images prefers Docker's list, which names only the platform whose layers are there.
func (u *upload) images() (names, error) {
	var (
		saved []savedImage
		index oci.Index
	)
	dockerErr, layoutErr := u.decode(u.files["manifest.json"].Digest, &saved), u.decode(u.files[oci.ImageIndexFile].Digest, &index)
	if dockerErr != nil && layoutErr != nil {
		return nil, bad("the archive has no manifest.json or index.json: make it with docker save, or in the OCI layout")
	}
	if found, err := u.savedImages(saved); len(found) > 0 || err != nil {
		return found, err
	}
	return u.indexedImages(index)
}

// savedImages stores a manifest for each image, as Docker's format has none.
func (u *upload) savedImages(saved []savedImage) (names, error) {
	found := names{}
	for _, entry := range saved {
		manifest, err := u.manifestOf(entry)
		if err != nil {
			return nil, err
		}
		raw, err := json.Marshal(manifest)
		if err != nil {
			return nil, err
		}
		u.room -= int64(max(len(raw), leastFileSize))
		if u.room < 0 || len(saved) > maxParts {
			return nil, bad("the cluster's images leave no room for another")
		}
		kept, err := u.keep(bytes.NewReader(raw))
		if err != nil {
			return nil, err
		}
		for _, name := range entry.RepoTags {
			if err := u.name(found, name, kept.Digest); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

func (u *upload) manifestOf(entry savedImage) (*oci.Manifest, error) {
	if len(entry.Layers) > maxParts {
		return nil, errTooManyParts
	}
	manifest := &oci.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageManifest, Config: u.files[path.Clean(entry.Config)]}
	manifest.Config.MediaType = oci.MediaTypeImageConfig
	// A node checks the layers against these too, unless it has a layer of that digest already.
	var config struct{ RootFS oci.RootFS }
	_ = u.decode(manifest.Config.Digest, &config) // name reports one that is missing
	listed := config.RootFS.DiffIDs
	for i, name := range entry.Layers {
		layer := u.files[path.Clean(name)]
		// The config has the digests of the layers before compression.
		checkable := layer.MediaType == oci.MediaTypeImageLayer && i < len(listed) && listed[i].Validate() == nil && listed[i].Algorithm() == digest.SHA256
		if checkable && listed[i] != layer.Digest {
			return nil, bad("the layer %.100q is not the one that its image lists", name)
		}
		manifest.Layers = append(manifest.Layers, layer)
	}
	return manifest, nil
}

func (u *upload) indexedImages(index oci.Index) (names, error) {
	found := names{}
	for _, entry := range index.Manifests {
		// OCI's own annotation may hold only a tag.
		if name := cmp.Or(entry.Annotations["io.containerd.image.name"], entry.Annotations[oci.AnnotationRefName]); strings.ContainsAny(name, ":/") {
			if err := u.name(found, name, entry.Digest); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

// name adds an image to found, if the store has all of it.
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
	u.parts++
	if blobs[manifest] || u.parts > maxParts {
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
		u.parts++
		if u.parts > maxParts || part.Digest.Validate() != nil {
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

// maxDocument is what registries take of a manifest.
const maxDocument = 4 << 20

func (s *Store) decode(d digest.Digest, into any) error {
	if err := d.Validate(); err != nil {
		return err
	}
	if info, err := os.Stat(s.blob(d)); err != nil {
		return err
	} else if info.Size() > maxDocument {
		return errors.New("it is too large")
	}
	raw, err := os.ReadFile(s.blob(d))
	if err != nil {
		return err
	}
	return json.Unmarshal(raw, into)
}
