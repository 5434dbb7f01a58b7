package logfile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzTheLastLinesAreThoseOfTheFilesTogether(f *testing.F) {
	f.Add("1\n2\n", "3\n4\n", uint8(3))
	f.Add("1\n\n", "", uint8(0))
	f.Add("1", "\n", uint8(9))
	f.Fuzz(func(t *testing.T, rotated, current string, lines uint8) {
		dir := t.TempDir()
		current += "\n"
		require.NoError(t, os.WriteFile(filepath.Join(dir, "k3s-2000-01-01T00-00-00.000.log"), []byte(rotated), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "k3s.log"), []byte(current), 0o600))
		log := New(filepath.Join(dir, "k3s.log"), Retention{MaxSizeMB: 1, MaxBackups: 1})
		defer log.Close()
		var got strings.Builder
		require.NoError(t, log.Copy(t.Context(), &got, int(lines), false, nil))
		all := slices.Collect(strings.Lines(rotated + current))
		require.Equal(t, strings.Join(all[max(0, len(all)-int(lines)):], ""), got.String())
	})
}
