package config

import (
	"errors"
	"fmt"

	"sigs.k8s.io/yaml"
)

// Manifest decodes a file of FS. The files are embedded, so a failure is a bug in the build, and panics.
func Manifest[T any](file string) *T {
	var obj T
	raw, err := FS.ReadFile(file)
	if err := errors.Join(err, yaml.UnmarshalStrict(raw, &obj)); err != nil {
		panic(fmt.Errorf("decode %s: %w", file, err))
	}
	return &obj
}
