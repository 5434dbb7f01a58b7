package fileinfo

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLinksAreFollowed(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	require.NoError(t, os.Symlink(target, link))
	require.False(t, Exists(link))
	require.Zero(t, Size(link))

	require.NoError(t, os.WriteFile(target, []byte("abc"), 0o600))
	require.True(t, Exists(link))
	require.EqualValues(t, 3, Size(link))
}
