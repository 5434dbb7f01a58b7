package logfile

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestAFileThatCannotBeWrittenIsRotated(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "k3s.log")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o400))
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	require.NoError(t, os.Chmod(dir, 0o777))
	log := New(path, Retention{MaxBackups: 1})
	defer log.Close()

	// root may write any file, so this thread acts as nobody. The call does nothing for other users.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	require.NoError(t, unix.Setfsuid(65534))
	_, err := log.Write([]byte("new"))
	require.NoError(t, unix.Setfsuid(os.Geteuid()))

	require.NoError(t, err)
	written, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "new", string(written))
	require.Len(t, log.backups(), 1)
}
