package local

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"runtime"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

const pauseImage = "slipway.internal/pause:1"

type archived struct {
	name    string
	content []byte
}

// imageOf returns pauseImage, as "docker save" would.
func imageOf(program []byte) ([]byte, error) {
	const configFile, layerFile = "config.json", "layer.tar"
	layer, layerErr := archive(archived{"pause", program})
	config, configErr := json.Marshal(oci.Image{
		Platform: oci.Platform{Architecture: runtime.GOARCH, OS: "linux"},
		Config:   oci.ImageConfig{User: "65535:65535", Entrypoint: []string{"/pause"}},
		RootFS:   oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(layer)}},
	})
	manifest, manifestErr := json.Marshal([]struct {
		Config           string
		RepoTags, Layers []string
	}{{configFile, []string{pauseImage}, []string{layerFile}}})
	image, err := archive(archived{layerFile, layer}, archived{configFile, config}, archived{"manifest.json", manifest})
	return image, errors.Join(layerErr, configErr, manifestErr, err)
}

func archive(files ...archived) ([]byte, error) {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, f := range files {
		if err := w.WriteHeader(&tar.Header{Name: f.name, Mode: 0o755, Size: int64(len(f.content))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}
