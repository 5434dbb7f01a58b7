package logfile

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func newLog(t *testing.T, retention Retention) *Log {
	log := New(filepath.Join(t.TempDir(), "test.log"), retention)
	t.Cleanup(func() { log.Close() })
	return log
}

// line is large enough for three to fill a file.
func line(n int) string { return fmt.Sprintf("%d %s\n", n, strings.Repeat("x", 300<<10)) }

func numbers(t *testing.T, log *Log, lines int) string {
	var out bytes.Buffer
	require.NoError(t, log.Copy(t.Context(), &out, lines, false, nil))
	return strings.Join(strings.Fields(strings.ReplaceAll(out.String(), "x", "")), " ")
}

func TestTheLastLinesComeAcrossFiles(t *testing.T) {
	log := newLog(t, Retention{MaxSizeMB: 1, MaxBackups: 2})
	require.Empty(t, numbers(t, log, 5))
	for n := range 11 {
		fmt.Fprint(log, line(n))
	}
	log.Expire(time.Now())
	const kept = "3 4 5 6 7 8 9 10"
	for lines, want := range map[int]string{All: kept, 99: kept, 4: "7 8 9 10", 2: "9 10", 1: "10", 0: ""} {
		require.Equal(t, want, numbers(t, log, lines), lines)
	}
}

func TestAFollowerMissesNothingAcrossRotations(t *testing.T) {
	log := newLog(t, Retention{MaxSizeMB: 1, MaxBackups: 10})
	r, w := io.Pipe()
	defer r.Close()
	caughtUp := make(chan struct{}, 100)
	go func() { _ = log.Copy(t.Context(), w, 0, true, func() { caughtUp <- struct{}{} }) }()
	<-caughtUp
	for n := range 10 {
		fmt.Fprint(log, line(n))
	}
	lines := bufio.NewReader(r)
	for n := range 10 {
		got, err := lines.ReadString('\n')
		require.NoError(t, err)
		require.True(t, got == line(n), "line %d starts with %.5q", n, got)
	}
}

func TestOldEntriesGoThoughNothingIsWritten(t *testing.T) {
	log := newLog(t, Retention{MaxSizeMB: 1, MaxBackups: 5, MaxAgeDays: 3})
	fmt.Fprint(log, line(1))
	log.Expire(time.Now().Add(2 * day))
	require.Equal(t, "1", numbers(t, log, All))
	log.Expire(time.Now().Add(4 * day))
	require.Empty(t, numbers(t, log, All))
}

func TestAnEntryLargerThanAFileIsKept(t *testing.T) {
	log := newLog(t, Retention{MaxSizeMB: 1, MaxBackups: 5})
	fmt.Fprintln(log, "1", strings.Repeat("x", 2<<20))
	fmt.Fprint(log, line(2))
	require.Equal(t, "1 2", numbers(t, log, All))
	info, err := os.Stat(log.path)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())
}

func TestRotationsInOneMillisecondLoseNothing(t *testing.T) {
	log := newLog(t, Retention{MaxSizeMB: 1, MaxBackups: 100})
	large := bytes.Repeat([]byte{'\n'}, 520<<10)
	for range 50 {
		_, _ = log.Write(large)
	}
	require.Len(t, log.backups(), 49)
}

func TestAnExistingLogIsContinuedAndItsBackupsCount(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"test-2000-01-01T00-00-00.000.log": line(1),
		"test-2000-01-02T00-00-00.000.log": line(2),
		"test.log":                         line(3) + line(4),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	log := New(filepath.Join(dir, "test.log"), Retention{MaxSizeMB: 1, MaxBackups: 2})
	defer log.Close()

	fmt.Fprint(log, line(5))
	require.Equal(t, "1 2 3 4 5", numbers(t, log, All))
	fmt.Fprint(log, line(6))
	require.Equal(t, "2 3 4 5 6", numbers(t, log, All))
	require.Regexp(t, `/test-\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d\.\d{3}\.log$`, log.backups()[1])

	log.SetRetention(Retention{MaxSizeMB: 1, MaxBackups: 1})
	require.Equal(t, "3 4 5 6", numbers(t, log, All))
}

func TestALogThatCannotBeOpenedDropsWritesUntilItCan(t *testing.T) {
	log := newLog(t, Retention{MaxSizeMB: 1, MaxBackups: 1})
	require.NoError(t, os.Mkdir(log.path, 0o700))
	n, err := fmt.Fprint(log, "1\n")
	require.NoError(t, err)
	require.Equal(t, 2, n)

	require.NoError(t, os.Remove(log.path))
	fmt.Fprint(log, "2\n")
	require.Equal(t, "2", numbers(t, log, All))
}
