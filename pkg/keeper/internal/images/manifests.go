package images

import (
	"bytes"
	"cmp"
	"encoding/json"
	"path"
	"strings"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
)

// dockerImage is an entry of the manifest.json that docker save writes. Config and Layers name files in the archive.
type dockerImage struct {
	Config           string
	RepoTags, Layers []string
}

// findImages fills in l.images from the unpacked files. It prefers Docker's list to the OCI index, because the list
// names only the platform whose layers are in the archive.
func (l *loader) findImages() error {
	var dockerImages []dockerImage
	var index oci.Index
	dockerErr := l.store.readJSON(l.files["manifest.json"].Digest, &dockerImages)
	indexErr := l.store.readJSON(l.files[oci.ImageIndexFile].Digest, &index)
	if dockerErr != nil && indexErr != nil {
		return badArchive(
			"the archive has no manifest.json or index.json: make it with docker save, or in the OCI layout")
	}
	if len(dockerImages) > maxBlobRefs {
		return errNoSpaceForManifest
	}
	for _, entry := range dockerImages {
		if err := l.addDockerImage(entry); err != nil {
			return err
		}
	}
	if len(l.images) > 0 {
		return nil
	}

	for _, entry := range index.Manifests {
		name := cmp.Or(entry.Annotations["io.containerd.image.name"], entry.Annotations[oci.AnnotationRefName])
		if !strings.ContainsAny(name, ":/") { // OCI's own annotation may hold only a tag
			continue
		}
		if err := l.addImage(name, entry.Digest); err != nil {
			return err
		}
	}
	return nil
}

var errNoSpaceForManifest = badArchive("the cluster's images leave no room for another")

// addDockerImage creates a manifest for an image, as Docker's format has none, and adds the image under each tag.
func (l *loader) addDockerImage(entry dockerImage) error {
	manifest, err := l.manifestOf(entry)
	if err != nil {
		return err
	}
	l.free -= int64(max(len(manifest), minFileSize))
	if l.free < 0 {
		return errNoSpaceForManifest
	}
	blob, err := l.store.writeBlob(bytes.NewReader(manifest))
	if err != nil {
		return err
	}
	for _, name := range entry.RepoTags {
		if err := l.addImage(name, blob.Digest); err != nil {
			return err
		}
	}
	return nil
}

// manifestOf returns an image's OCI manifest, as JSON.
func (l *loader) manifestOf(entry dockerImage) ([]byte, error) {
	if len(entry.Layers) > maxBlobRefs {
		return nil, errTooManyBlobs
	}
	manifest := oci.Manifest{MediaType: oci.MediaTypeImageManifest, Config: l.files[path.Clean(entry.Config)]}
	manifest.SchemaVersion = 2
	manifest.Config.MediaType = oci.MediaTypeImageConfig

	// A node also checks the layers against the config's diff IDs, but it skips a layer whose diff ID it already has.
	var config struct{ RootFS oci.RootFS }
	_ = l.store.readJSON(manifest.Config.Digest, &config) // addImage reports a config that is missing
	diffIDs := config.RootFS.DiffIDs
	for i, name := range entry.Layers {
		layer := l.files[path.Clean(name)]
		if i < len(diffIDs) && contradicts(layer, diffIDs[i]) {
			return nil, badArchive("the layer %.100q is not the one that its image lists", name)
		}
		manifest.Layers = append(manifest.Layers, layer)
	}
	return json.Marshal(manifest)
}

// contradicts reports whether a layer is known not to match a diff ID. A diff ID is the digest before compression, so
// only an uncompressed layer can be checked.
func contradicts(layer oci.Descriptor, diffID digest.Digest) bool {
	isSHA256 := diffID.Validate() == nil && diffID.Algorithm() == digest.SHA256
	return isSHA256 && layer.MediaType == oci.MediaTypeImageLayer && layer.Digest != diffID
}

// addImage adds an image to l.images. It fails unless the store has all of the image's blobs.
func (l *loader) addImage(name string, manifest digest.Digest) error {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return badArchive("the image name %.100q: %w", name, err)
	}
	blobs := sets.New[digest.Digest]()
	complete := l.collectBlobs(blobs, manifest, 0)
	if l.blobRefs > maxBlobRefs {
		return errTooManyBlobs
	}
	if !complete {
		return badArchive("the archive lacks a part of the image %s", name)
	}
	l.images[ref.String()] = image{manifest, sets.List(blobs)}
	return nil
}

// collectBlobs adds a manifest or an index to blobs, with the stored blobs that it refers to. A manifest is complete if
// all its blobs are stored. An index is complete if one of its manifests is, as an archive may have only one platform.
func (l *loader) collectBlobs(blobs sets.Set[digest.Digest], d digest.Digest, depth int) (complete bool) {
	l.blobRefs++
	if blobs.Has(d) || l.blobRefs > maxBlobRefs || depth > maxIndexDepth {
		return false // for a repeated manifest, the first visit's result counts
	}
	var manifest manifestOrIndex
	if l.store.readJSON(d, &manifest) != nil {
		return false
	}
	blobs.Insert(d)
	for _, entry := range manifest.Manifests {
		if l.collectBlobs(blobs, entry.Digest, depth+1) {
			complete = true
		}
	}
	if manifest.Config == nil {
		return complete
	}

	for _, blob := range append(manifest.Layers, *manifest.Config) {
		l.blobRefs++
		if l.blobRefs > maxBlobRefs || blob.Digest.Validate() != nil {
			return false
		}
		if !fileinfo.Exists(l.store.blobPath(blob.Digest)) {
			return false
		}
		blobs.Insert(blob.Digest)
	}
	return true
}
