// Package proclock provides file locks that show whether a process is running, without stale pid files.
//
// A lock is an open file description lock: a child that inherits the file holds it too, and the
// kernel releases it when the last holder exits, for any reason.
package proclock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/backoff"
)

// ErrHeld is returned by TryAcquire when another process has the lock.
var ErrHeld = errors.New("lock is held")

// Lock is a held lock. Close releases this process's hold on it.
type Lock struct{ *os.File }

// TryAcquire takes the lock at path, or returns ErrHeld.
func TryAcquire(path string) (Lock, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return Lock{}, err
	}
	err = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	if err == nil {
		err = f.Truncate(0)
	}
	if err != nil {
		f.Close()
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
			return Lock{}, ErrHeld
		}
		return Lock{}, fmt.Errorf("lock %s: %w", path, err)
	}
	return Lock{f}, nil
}

// Acquire takes the lock at path, as soon as it is free.
func Acquire(ctx context.Context, path string) (Lock, error) {
	// A blocking fcntl cannot be cancelled, and would take the lock after its caller had given up.
	for delay := time.Millisecond; ; delay = min(2*delay, 200*time.Millisecond) {
		l, err := TryAcquire(path)
		if !errors.Is(err, ErrHeld) {
			return l, err
		}
		if !backoff.Sleep(ctx, delay) {
			return Lock{}, fmt.Errorf("wait for %s: %w", path, ctx.Err())
		}
	}
}

// Inherit returns the lock that the parent passed as descriptor fd.
func Inherit(fd int) Lock {
	unix.CloseOnExec(fd)
	return Lock{os.NewFile(uintptr(fd), "lock")}
}

// SetPID records the process that Holder reports.
func (l Lock) SetPID(pid int) error {
	_, err := l.WriteAt(fmt.Appendf(nil, "%-10d\n", pid), 0)
	return err
}

// Holder reports whether the lock at path is held, and returns the recorded pid, which is 0 until SetPID is called. It
// only tests the lock, so it cannot make another process's TryAcquire fail.
func Holder(path string) (pid int, held bool, err error) {
	f, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return 0, false, nil
	}
	if err != nil {
		return 0, false, err
	}
	defer f.Close()
	probe := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &probe); err != nil {
		return 0, false, fmt.Errorf("test lock %s: %w", path, err)
	}
	if probe.Type == unix.F_UNLCK {
		return 0, false, nil
	}
	text, err := io.ReadAll(f)
	if err != nil {
		return 0, true, err
	}
	pid, _ = strconv.Atoi(string(bytes.TrimSpace(text)))
	return pid, true, nil
}

// Preempt terminates the holder of the lock at path, and takes the lock. The holder gets SIGTERM, and SIGKILL after
// grace.
func Preempt(ctx context.Context, path string, grace time.Duration) (Lock, error) {
	const attemptTimeout = 100 * time.Millisecond
	var terminated int // the last pid that was sent SIGTERM
	for start := time.Now(); ; {
		pid, _, err := Holder(path)
		switch {
		case err != nil:
			return Lock{}, err
		case pid > 0 && pid != terminated:
			terminated = pid
			err = unix.Kill(pid, unix.SIGTERM)
		case pid > 0 && time.Since(start) > grace:
			err = unix.Kill(pid, unix.SIGKILL)
		}
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return Lock{}, fmt.Errorf("end process %d, which holds %s: %w", pid, path, err)
		}
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		l, err := Acquire(attempt, path)
		cancel()
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return l, err
		}
	}
}
