package supervisor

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
	require.Equal(t, "third", log.exitMessage(100))
}

func TestACrashIsNamedByItsCause(t *testing.T) {
	const crashed = "starting\nfatal error: concurrent map writes\n\n" +
		"goroutine 1 [running]:\nmain.main()\n\tmain.go:1 +0x1\n"
	log := logFile(filepath.Join(t.TempDir(), "kcp.log"))
	require.NoError(t, os.WriteFile(string(log), []byte(crashed), 0o600))
	require.Equal(t, "fatal error: concurrent map writes", log.exitMessage(0))

	next := log.size()
	require.Equal(t, "it wrote nothing", log.exitMessage(next))
	require.NoError(t, os.WriteFile(string(log), []byte(crashed+"starting\nerror: the port is taken\n"), 0o600))
	require.Equal(t, "error: the port is taken", log.exitMessage(next))
}
