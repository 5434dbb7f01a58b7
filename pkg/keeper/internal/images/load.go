package images

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"slipway.dev/slipway/pkg/internal/state"
)

// An archive is a tenant's input. These limits bound what it costs the host.
const (
	maxFiles = 10_000
	// minFileSize is what even a small file takes on the disk.
	minFileSize = 4096
	// maxIndexDepth is how many nested indexes may lead to a manifest.
	maxIndexDepth = 3
	// maxBlobRefs is how many blobs all images together may list. It bounds the keeper's memory, and namesFile.
	maxBlobRefs = 20_000
)

const clearHint = "forget the earlier ones with kubectl slipway load --clear"

var (
	gzipMagic = []byte{0x1f, 0x8b}
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}

	errTooManyBlobs = badArchive("the archive's images have over %d layers together", maxBlobRefs)
)

// BadArchiveError is a failure that the uploader has to fix. Its text names no path of the host.
type BadArchiveError struct{ error }

func badArchive(format string, args ...any) error {
	return BadArchiveError{fmt.Errorf(format, args...)}
}

// loader reads one archive in a single pass. It stores each file as a blob, so no name in the archive is ever used as
// a path.
type loader struct {
	store *Store
	maxMB int
	// free is how many more bytes the store may take.
	free int64
	// files describes the archive's files, by their names.
	files map[string]oci.Descriptor
	// images are the named images that have been found.
	images imagesByName
	// blobRefs counts the references to blobs that have been followed.
	blobRefs int
}

// Load adds the images of an archive, in the format of docker save or in the OCI layout, and returns their names. A
// failure leaves the store as it was. maxMB bounds the whole store, unless it is zero.
func (s *Store) Load(archive io.Reader, maxMB int) (loaded []string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// MkdirAll would bring back the folder of a cluster that has been deleted.
	if err := os.Mkdir(s.Dir, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	used, err := s.collectGarbage()
	if err != nil {
		return nil, err
	}
	defer s.collectGarbage() //nolint:errcheck // the next load does it again

	l := loader{
		store: s, maxMB: maxMB, free: int64(cmp.Or(maxMB, 1<<30))<<20 - used,
		files: map[string]oci.Descriptor{}, images: imagesByName{},
	}
	if err := l.unpack(archive); err != nil {
		return nil, err
	}
	if err := l.findImages(); err != nil {
		return nil, err
	}
	if len(l.images) == 0 {
		return nil, badArchive("the archive names no image: save it by its name and tag, not by its id")
	}
	return slices.Sorted(maps.Keys(l.images)), s.addNames(l.images)
}

// addNames adds images to namesFile. They replace the images of the same names.
func (s *Store) addNames(added imagesByName) error {
	previous, err := s.readNames()
	if err != nil {
		return err
	}
	all := imagesByName{}
	maps.Copy(all, previous)
	maps.Copy(all, added)

	blobRefs := 0
	for _, image := range all {
		blobRefs += len(image.Blobs)
	}
	if blobRefs > maxBlobRefs {
		return badArchive("the cluster's images would have over %d layers: "+clearHint, maxBlobRefs)
	}
	return state.Write(filepath.Join(s.Dir, namesFile), &all)
}

// unpack stores the regular files of a tar archive, which may be gzipped.
func (l *loader) unpack(archive io.Reader) error {
	archive, err := gunzipIfNeeded(archive)
	if err != nil {
		return badArchive("the archive cannot be read: %w", err)
	}
	files := tar.NewReader(archive)
	symlinks := map[string]string{}
	for len(l.files)+len(symlinks) < maxFiles {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			// docker save writes a layer that two images share once, and links to it.
			for name, target := range symlinks {
				l.files[name] = l.files[target]
			}
			return nil
		}
		if err != nil {
			return badArchive("this is not a whole tar archive, as from docker save: %w", err)
		}

		name := path.Clean(header.Name)
		switch header.Typeflag {
		case tar.TypeSymlink:
			symlinks[name] = path.Join(path.Dir(name), header.Linkname) //nolint:gosec // it is only a key in files
		case tar.TypeReg:
			if err := l.addFile(name, header.Size, files); err != nil {
				return err
			}
		}
	}
	return badArchive("the archive has over %d files", maxFiles)
}

func gunzipIfNeeded(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	if start, _ := buffered.Peek(len(gzipMagic)); bytes.Equal(start, gzipMagic) {
		return gzip.NewReader(buffered)
	}
	return buffered, nil
}

func (l *loader) addFile(name string, size int64, content io.Reader) (err error) {
	if size > l.free {
		return badArchive("the cluster's images would take over %d MB: "+clearHint, l.maxMB)
	}
	l.free -= max(size, minFileSize)
	l.files[name], err = l.store.writeBlob(content)
	if _, isHostError := errors.AsType[*fs.PathError](err); err != nil && !isHostError {
		return badArchive("the archive ends within %.100q: %w", name, err)
	}
	return err
}

// writeBlob stores a blob, and describes it as a layer.
func (s *Store) writeBlob(content io.Reader) (blob oci.Descriptor, err error) {
	temp, err := os.CreateTemp(s.Dir, "draft")
	if err != nil {
		return blob, err
	}
	defer temp.Close()

	buffered := bufio.NewReader(content)
	switch start, _ := buffered.Peek(len(zstdMagic)); {
	case bytes.HasPrefix(start, gzipMagic):
		blob.MediaType = oci.MediaTypeImageLayerGzip
	case bytes.Equal(start, zstdMagic):
		blob.MediaType = oci.MediaTypeImageLayerZstd
	default:
		blob.MediaType = oci.MediaTypeImageLayer
	}

	digester := digest.SHA256.Digester()
	if blob.Size, err = io.Copy(io.MultiWriter(temp, digester.Hash()), buffered); err != nil {
		return blob, err
	}
	if err := temp.Sync(); err != nil {
		return blob, err
	}
	blob.Digest = digester.Digest()
	return blob, os.Rename(temp.Name(), s.blobPath(blob.Digest))
}
