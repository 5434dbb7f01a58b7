// Package catalog is the operator's list of the k3s versions and channels that users may ask for.
package catalog

import "slices"

// Catalog is the content of a catalog file.
type Catalog struct {
	Versions []Version `yaml:"versions"`
	Channels []Channel `yaml:"channels"`
	// Implied is true for the catalog of a host that has no file. That catalog changes with Slipway's release.
	Implied bool `yaml:"-"`
}

// Version is one k3s binary.
type Version struct {
	// Version is what the binary reports, such as v1.35.1+k3s1.
	Version string `yaml:"version"`
	// Binary is the binary's path. In a file, it may be relative to the file's folder.
	Binary string `yaml:"binary"`
}

// Channel is a name for one of the versions.
type Channel struct {
	Name    string `yaml:"name"`
	Version string `yaml:"version"`
	// Paused keeps the clusters that follow the channel on their present versions.
	Paused bool `yaml:"paused"`
}

// Version looks up a version by its name.
func (c *Catalog) Version(name string) (Version, bool) {
	if i := slices.Index(c.VersionNames(), name); i >= 0 {
		return c.Versions[i], true
	}
	return Version{}, false
}

// Channel looks up the version that a channel points to.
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
