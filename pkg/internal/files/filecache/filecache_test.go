package filecache

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
)

func TestGetReloadsOnlyAfterAChangeAndKeepsTheLastGoodValue(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	loads := 0
	value := New(func() (*string, error) {
		loads++
		content, err := os.ReadFile(path)
		return new(string(content)), err
	}, path)
	requireValue := func(want string, wantLoads int) {
		t.Helper()
		got, err := value.Get()
		require.NoError(t, err)
		require.Equal(t, want, *got)
		require.Equal(t, wantLoads, loads)
	}

	_, err := value.Get()
	require.ErrorIs(t, err, os.ErrNotExist)

	require.NoError(t, atomicfile.Write(path, []byte("first")))
	requireValue("first", 2)
	requireValue("first", 2)

	require.NoError(t, atomicfile.Write(path, []byte("second")))
	requireValue("second", 3)

	require.NoError(t, os.Remove(path))
	requireValue("second", 4)
}
