package local

import (
	"archive/tar"
	"bytes"
	"fmt"
	"maps"
	"runtime"
	"slices"

	"github.com/opencontainers/go-digest"
)

const pauseImage = "slipway.internal/pause:1"

// pauseImageArchive returns pauseImage in the format of "docker save".
func pauseImageArchive(program []byte) []byte {
	layer := tarOf(map[string][]byte{"pause": program})
	const config = `{"architecture": %q, "os": "linux",
		"config": {"User": "65535:65535", "Entrypoint": ["/pause"]},
		"rootfs": {"type": "layers", "diff_ids": [%q]}}`
	const manifest = `[{"Config": "config.json", "RepoTags": ["` + pauseImage + `"], "Layers": ["layer.tar"]}]`
	return tarOf(map[string][]byte{
		"layer.tar":     layer,
		"config.json":   fmt.Appendf(nil, config, runtime.GOARCH, digest.FromBytes(layer)),
		"manifest.json": []byte(manifest),
	})
}

// tarOf returns a tar archive of files. It sorts them, so that the same files always give the same archive.
func tarOf(files map[string][]byte) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	// No call can fail: the headers are valid, and the archive is in memory.
	for _, name := range slices.Sorted(maps.Keys(files)) {
		_ = w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(files[name]))})
		_, _ = w.Write(files[name])
	}
	_ = w.Close()
	return out.Bytes()
}
