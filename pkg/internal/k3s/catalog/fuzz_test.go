package catalog

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"slipway.dev/slipway/apis/v1alpha1"
)

func FuzzEveryChannelOfACatalogLeadsToABinary(f *testing.F) {
	sample, err := os.ReadFile("../../../../config/samples/catalog.yaml")
	require.NoError(f, err)
	for _, seed := range []string{
		string(sample), "",
		"versions: [{version: &v v1, binary: a}, {version: v2, binary: b}]\n" +
			"channels: [{name: stable, version: *v, paused: true}]\n---\n",
		"versions: [{version: \"a\\nb\", binary: a}, {version: \"a\\nb\", binary: b}]",
		"versions: [~]\nchannels: {a: b}",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		c, err := parse(raw)
		if err != nil {
			require.NotContains(t, err.Error(), "\n")
			return
		}
		for _, name := range append(c.ChannelNames(), v1alpha1.DefaultChannel) {
			version, ok := c.Channel(name)
			require.True(t, ok && version.Binary != "", name)
		}
		for _, listed := range c.Versions {
			found, _ := c.Version(listed.Version)
			require.Equal(t, listed, found)
		}
		var lenient Catalog
		require.NoError(t, yaml.Unmarshal(raw, &lenient))
		require.Equal(t, &lenient, c)
	})
}
