package catalog

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/k3s"
)

func load(t *testing.T, content string) (*Catalog, error) {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "catalog.yaml"), []byte(content), 0o600))
	inspect := func(_ context.Context, path string) (k3s.Binary, error) {
		return k3s.Binary{Path: strings.Replace(path, dir, "DIR", 1), Version: "v1.35.1+k3s1"}, nil
	}
	return loadFile(t.Context(), filepath.Join(dir, "catalog.yaml"), inspect)
}

func TestTheSampleReadsTheSameFromAnyEditor(t *testing.T) {
	raw, err := os.ReadFile("../../../../config/samples/catalog.yaml")
	require.NoError(t, err)
	sample := string(raw)
	for _, content := range []string{
		sample, "\ufeff" + sample, strings.ReplaceAll(sample, "\n", "\r\n"), "---\n" + sample + "\n\n",
	} {
		got, err := load(t, content)
		require.NoError(t, err)
		want := implied(k3s.Binary{Path: "DIR/bin/k3s", Version: "v1.35.1+k3s1"})
		want.Implied = false
		require.Equal(t, want, got)
	}
}

func TestAnInvalidCatalogIsExplained(t *testing.T) {
	const one = "versions: [{version: v1.35.1+k3s1, binary: k3s}]\n"
	const stable = "channels: [{name: stable, version: v1.35.1+k3s1}]\n"
	for _, test := range []struct{ content, want string }{
		{"", "versions is empty"},
		{one, `no "stable"`},
		{one + stable + "chanels: []", "line 3: field chanels is not known"},
		{one + stable + stable, "already defined"},
		{one + "channels: {stable: v1}", "line 2: found a map in place of a list of channels"},
		{one + stable + "---\n" + one, "more than one YAML document"},
		{"versions:\n\u00a0\u00a0- version: v1\n" + stable, "line 2 has a no-break space"},
		{"versions: [{version: v1}]", "versions[0] needs both"},
		{"versions:\n\t- version: v1", "line 2"},
		{one + "channels: [{name: A}]", `name "A"`},
		{one + "channels: [{name: stable, version: v9}]", `"v9" is not among the versions (v1.35.1+k3s1)`},
		{"versions: [{version: v1, binary: a}, {version: v1, binary: b}]", "v1 is listed twice"},
		{
			"versions: [{version: v2, binary: /k3s}]\nchannels: [{name: stable, version: v2}]",
			"/k3s is v1.35.1+k3s1, not v2",
		},
	} {
		_, err := load(t, test.content)
		require.ErrorContains(t, err, test.want)
		require.NotContains(t, err.Error(), "\n")
	}
}
