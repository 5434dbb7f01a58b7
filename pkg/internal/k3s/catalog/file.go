package catalog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/files/yamlfile"
	"slipway.dev/slipway/pkg/internal/k3s"
)

// inspector reads a binary's version, as k3s.Inspect does.
type inspector func(ctx context.Context, path string) (k3s.Binary, error)

// implied returns the catalog of a host that has no file: one binary, in the default channel.
func implied(binary k3s.Binary) *Catalog {
	return &Catalog{
		Implied:  true,
		Versions: []Version{{Version: binary.Version, Binary: binary.Path}},
		Channels: []Channel{{Name: v1alpha1.DefaultChannel, Version: binary.Version}},
	}
}

// loadFile reads a catalog file, and checks that each binary has the version that it is listed under.
func loadFile(ctx context.Context, path string, inspect inspector) (*Catalog, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	c, err := parse(raw)
	if err == nil {
		err = c.resolveBinaries(ctx, filepath.Dir(path), inspect)
	}
	if err != nil {
		return nil, fmt.Errorf("catalog %s: %w", path, err)
	}
	return c, nil
}

// rewordYAMLErrors replaces the names of Go types in the decoder's errors.
var rewordYAMLErrors = strings.NewReplacer(
	"yaml: unmarshal errors: ", "",
	"yaml: ", "",
	"cannot unmarshal !!", "found a ",
	"into []catalog.Version", "in place of a list of versions",
	"into []catalog.Channel", "in place of a list of channels",
	"into catalog.Version", "in place of a version and its binary",
	"into catalog.Channel", "in place of a name and its version",
	"into catalog.Catalog", "in place of versions and channels",
	"into bool", "in place of true or false",
	"into string", "in place of text",
	"not found in type catalog.Catalog", "is not known: use versions and channels",
	"not found in type catalog.Version", "is not known: use version and binary",
	"not found in type catalog.Channel", "is not known: use name, version and paused",
)

func parse(raw []byte) (*Catalog, error) {
	var c Catalog
	err := yamlfile.Decode(raw, &c, rewordYAMLErrors)
	if errors.Is(err, yamlfile.ErrDocuments) {
		return nil, errors.New("it holds more than one YAML document: remove the --- between them")
	}
	if err != nil {
		return nil, err
	}
	return &c, c.validate()
}

func (c *Catalog) validate() error {
	if len(c.Versions) == 0 {
		return errors.New("versions is empty: list at least one, with its binary")
	}
	versions := c.VersionNames()
	for i, v := range c.Versions {
		switch {
		case v.Version == "" || v.Binary == "":
			return fmt.Errorf("versions[%d] needs both version and binary", i)
		case strings.ContainsFunc(v.Version, unicode.IsSpace):
			return fmt.Errorf("versions[%d]: version %q is not one word, such as v1.35.1+k3s1", i, v.Version)
		case slices.Index(versions, v.Version) != i:
			return fmt.Errorf("versions[%d]: %s is listed twice", i, v.Version)
		}
	}

	channels := c.ChannelNames()
	for i, ch := range c.Channels {
		switch {
		case len(validation.IsDNS1123Subdomain(ch.Name)) > 0:
			return fmt.Errorf("channels[%d]: name %q must be lower-case letters, digits, dots and hyphens", i, ch.Name)
		case slices.Index(channels, ch.Name) != i:
			return fmt.Errorf("channels[%d]: %s is listed twice", i, ch.Name)
		case !slices.Contains(versions, ch.Version):
			return fmt.Errorf("channels[%d]: version %q is not among the versions (%s)",
				i, ch.Version, strings.Join(versions, ", "))
		}
	}
	if !slices.Contains(channels, v1alpha1.DefaultChannel) {
		return fmt.Errorf("channels has no %q, which is every Cluster's default", v1alpha1.DefaultChannel)
	}
	return nil
}

// resolveBinaries checks each version's binary, and replaces its path by the path that slots run.
func (c *Catalog) resolveBinaries(ctx context.Context, dir string, inspect inspector) error {
	for i, v := range c.Versions {
		if !filepath.IsAbs(v.Binary) {
			v.Binary = filepath.Join(dir, v.Binary)
		}
		binary, err := inspect(ctx, v.Binary)
		if err != nil {
			return fmt.Errorf("versions[%d]: %w", i, err)
		}
		if binary.Version != v.Version {
			return fmt.Errorf("versions[%d]: %s is %s, not %s", i, v.Binary, binary.Version, v.Version)
		}
		c.Versions[i].Binary = binary.Path
	}
	return nil
}
