package proclock

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOneHolderAtATime(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	first, err := TryAcquire(path)
	require.NoError(t, err)
	require.NoError(t, first.SetPID(42))
	_, err = TryAcquire(path)
	require.ErrorIs(t, err, ErrHeld)
	pid, held, err := Holder(path)
	require.NoError(t, err)
	require.True(t, held)
	require.Equal(t, 42, pid)

	brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err = Acquire(brief, path)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	require.NoError(t, first.Close())
	second, err := Acquire(t.Context(), path)
	require.NoError(t, err)
	defer second.Close()
	pid, _, err = Holder(path)
	require.NoError(t, err)
	require.Zero(t, pid, "an earlier holder's id may be another process's by now")
}

func TestSeizeKillsAHolderThatIgnoresSIGTERM(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	lock, err := TryAcquire(path)
	require.NoError(t, err)
	child := exec.CommandContext(t.Context(), "sh", "-c", `trap '' TERM; echo ready; exec sleep 600`)
	child.ExtraFiles = []*os.File{lock.File}
	out, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	require.NoError(t, lock.SetPID(child.Process.Pid))
	require.NoError(t, lock.Close())
	_, err = bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)

	seized, err := Preempt(t.Context(), path, time.Millisecond)
	require.NoError(t, err)
	defer seized.Close()
	require.EqualError(t, child.Wait(), "signal: killed")
}
