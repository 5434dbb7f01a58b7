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

const (
	maxFiles = 10_000
	// leastFileSize is what a small file takes on the disk.
	leastFileSize = 4096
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
	u := upload{Store: s, files: map[string]oci.Descriptor{}, room: int64(cmp.Or(maxMB, 1<<30))<<20 - used}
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
			u.room -= max(header.Size, leastFileSize)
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
