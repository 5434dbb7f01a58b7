// Package catalog is the operator's list of the k3s versions and channels that users may ask for.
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

// Catalog is the content of a catalogue file.
type Catalog struct {
	Versions []Version `yaml:"versions"`
	Channels []Channel `yaml:"channels"`
	// Implied is true for the one that stands in for a file. It changes with Slipway's own release.
	Implied bool `yaml:"-"`
}

// Version is one k3s binary.
type Version struct {
	// Version is what the binary reports, such as v1.35.1+k3s1.
	Version string `yaml:"version"`
	// Binary is its path. In a file, it may be relative to the file's folder.
	Binary string `yaml:"binary"`
}

// Channel is a name for one of the versions.
type Channel struct {
	Name    string `yaml:"name"`
	Version string `yaml:"version"`
	// Paused keeps the clusters that follow the channel where they are.
	Paused bool `yaml:"paused"`
}

// Inspector checks a binary, as k3s.Inspect does.
type Inspector func(ctx context.Context, path string) (k3s.Binary, error)

// Of returns a catalogue with one binary, in the default channel.
func Of(binary k3s.Binary) *Catalog {
	return &Catalog{
		Implied:  true,
		Versions: []Version{{Version: binary.Version, Binary: binary.Path}},
		Channels: []Channel{{Name: v1alpha1.DefaultChannel, Version: binary.Version}},
	}
}

// Load reads a catalogue file, and checks that each binary is the version that it is listed as.
func Load(ctx context.Context, path string, inspect Inspector) (*Catalog, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the catalogue: %w", err)
	}
	c, err := parse(raw)
	if err == nil {
		err = c.inspect(ctx, filepath.Dir(path), inspect)
	}
	if err != nil {
		return nil, fmt.Errorf("catalogue %s: %w", path, err)
	}
	return c, nil
}

func parse(raw []byte) (*Catalog, error) {
	var c Catalog
	if err := yamlfile.Decode(raw, &c, plainly); errors.Is(err, yamlfile.ErrDocuments) {
		return nil, errors.New("it holds more than one YAML document: remove the --- between them")
	} else if err != nil {
		return nil, err
	}
	if len(c.Versions) == 0 {
		return nil, errors.New("versions is empty: list at least one, with its binary")
	}
	for i, v := range c.Versions {
		if v.Version == "" || v.Binary == "" {
			return nil, fmt.Errorf("versions[%d] needs both version and binary", i)
		}
		if strings.ContainsFunc(v.Version, unicode.IsSpace) {
			return nil, fmt.Errorf("versions[%d]: version %q is not one word, such as v1.35.1+k3s1", i, v.Version)
		}
		if slices.Index(c.VersionNames(), v.Version) != i {
			return nil, fmt.Errorf("versions[%d]: %s is listed twice", i, v.Version)
		}
	}
	for i, ch := range c.Channels {
		if len(validation.IsDNS1123Subdomain(ch.Name)) > 0 {
			return nil, fmt.Errorf("channels[%d]: name %q must be lower-case letters, digits, dots and hyphens", i, ch.Name)
		}
		if slices.Index(c.ChannelNames(), ch.Name) != i {
			return nil, fmt.Errorf("channels[%d]: %s is listed twice", i, ch.Name)
		}
		if _, ok := c.Version(ch.Version); !ok {
			return nil, fmt.Errorf("channels[%d]: version %q is not among the versions (%s)", i, ch.Version, strings.Join(c.VersionNames(), ", "))
		}
	}
	if _, ok := c.Channel(v1alpha1.DefaultChannel); !ok {
		return nil, fmt.Errorf("channels has no %q, which is every Cluster's default", v1alpha1.DefaultChannel)
	}
	return &c, nil
}

// plainly words the decoder's complaints without Go's names.
var plainly = strings.NewReplacer(
	"yaml: unmarshal errors: ", "", "yaml: ", "", "cannot unmarshal !!", "found a ",
	"into []catalog.Version", "in place of a list of versions", "into []catalog.Channel", "in place of a list of channels",
	"into catalog.Version", "in place of a version and its binary", "into catalog.Channel", "in place of a name and its version",
	"into catalog.Catalog", "in place of versions and channels", "into bool", "in place of true or false", "into string", "in place of text",
	"not found in type catalog.Catalog", "is not known: use versions and channels",
	"not found in type catalog.Version", "is not known: use version and binary",
	"not found in type catalog.Channel", "is not known: use name, version and paused",
)

func (c *Catalog) inspect(ctx context.Context, dir string, inspect Inspector) error {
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

// Version finds a version.
func (c *Catalog) Version(name string) (Version, bool) {
	if i := slices.Index(c.VersionNames(), name); i >= 0 {
		return c.Versions[i], true
	}
	return Version{}, false
}

// Channel finds the version that a channel names.
func (c *Catalog) Channel(name string) (Version, bool) {
	if i := slices.Index(c.ChannelNames(), name); i >= 0 {
		return c.Version(c.Channels[i].Version)
	}
	return Version{}, false
}

// VersionNames lists the versions in the operator's order.
func (c *Catalog) VersionNames() []string {
	names := make([]string, len(c.Versions))
	for i, v := range c.Versions {
		names[i] = v.Version
	}
	return names
}

// ChannelNames lists the channels in the operator's order.
func (c *Catalog) ChannelNames() []string {
	names := make([]string, len(c.Channels))
	for i, ch := range c.Channels {
		names[i] = ch.Name
	}
	return names
}
