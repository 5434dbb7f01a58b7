package local

import (
	"archive/tar"
	"bytes"
	"fmt"
	"runtime"

	"github.com/opencontainers/go-digest"
)

const pauseImage = "slipway.internal/pause:1"

// pauseImageArchive returns pauseImage in the format of "docker save".
func pauseImageArchive(program []byte) ([]byte, error) {
	layer, err := tarOf(map[string][]byte{"pause": program})
	if err != nil {
		return nil, err
	}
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

func tarOf(files map[string][]byte) ([]byte, error) {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for name, content := range files {
		if err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}
