package children

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALogRotatesUnderItsWriter(t *testing.T) {
	log := logFile(filepath.Join(t.TempDir(), "logs", "kcp.log"))
	writer, err := log.open()
	require.NoError(t, err)
	defer writer.Close()
	for _, line := range []string{"first\n", "second\n", "third\n"} {
		_, err := writer.WriteString(line)
		require.NoError(t, err)
		require.NoError(t, log.rotate(10))
	}
	old, _ := os.ReadFile(string(log) + ".1")
	require.Equal(t, "first\nsecond\n", string(old))
	require.Equal(t, "third", log.lastLine())
}
