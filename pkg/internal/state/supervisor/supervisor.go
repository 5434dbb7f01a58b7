// Package supervisor keeps child processes running. The children hold their own logs and locks, so they outlive a
// supervisor that is killed, and the next supervisor waits for their locks instead of starting duplicates.
package supervisor

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

const lockPollInterval = 50 * time.Millisecond

// Child is a process to keep running.
type Child struct {
	Role state.Role
	Path string
	Args []string
	// Dir and Env default to those of the supervisor's process.
	Dir string
	Env []string
	// Prepare is optional. It is called before each start, with the role's lock held. Its context ends when
	// the child exits or cannot be started, or at Detach.
	Prepare func(context.Context) error
	// Sockets is optional. It is called after Prepare, and returns files to pass to the child, and the environment
	// variables that announce them.
	Sockets func(context.Context) ([]*os.File, []string, error)
	// InheritsLock is true for a program that does not take its role's lock itself. It inherits the lock instead.
	InheritsLock bool
}

// Supervisor restarts its children whenever they exit.
type Supervisor struct {
	dir state.Dir
	// OnFailure is called each time that a Child exits or cannot be started. It has to be set before Start.
	OnFailure func(error)

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// New returns a Supervisor with no children. Their logs and locks will be in dir.
func New(dir state.Dir) *Supervisor {
	s := &Supervisor{dir: dir}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Start starts a child in the background, and restarts it until Detach is called.
func (s *Supervisor) Start(child Child) {
	log := logFile(s.dir.Path("logs", string(child.Role)+".log"))
	s.running.Go(func() { log.runRotation(s.ctx) })
	s.running.Go(func() {
		delays := backoff.Backoff{Max: 10 * time.Second}
		for {
			start := time.Now()
			err := s.runOnce(child, log)
			if s.ctx.Err() != nil {
				return
			}
			slog.Warn("restarting", "role", child.Role, "error", err)
			s.OnFailure(err)
			if !backoff.Sleep(s.ctx, delays.After(time.Since(start))) {
				return
			}
		}
	})
}

// Detach stops supervising the children, and leaves them running.
func (s *Supervisor) Detach() {
	s.cancel()
	s.running.Wait()
}

func (s *Supervisor) runOnce(child Child, log logFile) error {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	lock, err := proclock.Acquire(ctx, s.dir.LockFile(child.Role))
	if err != nil {
		return fmt.Errorf("start %s: %w", child.Role, err)
	}
	from := log.size() // With the lock held, the previous process cannot be writing any more.
	cmd, err := spawn(ctx, child, log, lock)
	if err != nil {
		return fmt.Errorf("start %s: %w", child.Role, err)
	}
	exited := make(chan error, 1)
	go func() {
		_ = cmd.Wait() // ProcessState has the result.
		exited <- fmt.Errorf("%s ended (%s): %s: see %s", child.Role, cmd.ProcessState, log.exitMessage(from), log)
	}()
	if !child.InheritsLock {
		// Until the child holds its lock, a command that stops the instance cannot find it.
		for len(exited) == 0 && !s.dir.IsRunning(child.Role) {
			time.Sleep(lockPollInterval)
		}
	}
	select {
	case err := <-exited:
		return err
	case <-s.ctx.Done():
		return nil
	}
}

// spawn starts the child and closes the role's lock. A child that inherits the lock goes on holding it.
func spawn(ctx context.Context, child Child, log logFile, lock proclock.Lock) (*exec.Cmd, error) {
	defer lock.Close()
	out, err := log.open()
	if err != nil {
		return nil, err
	}
	defer out.Close()
	cmd := &exec.Cmd{
		Path:   child.Path,
		Args:   append([]string{child.Path}, child.Args...),
		Dir:    child.Dir,
		Env:    child.Env,
		Stdout: out,
		Stderr: out,
		// A Ctrl-C must reach only the supervisor, which stops the children in order.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if child.Prepare != nil {
		if err := child.Prepare(ctx); err != nil {
			return nil, err
		}
	}
	if child.Sockets != nil {
		files, env, err := child.Sockets(ctx)
		defer fdpass.Files(files).Close()
		if err != nil {
			return nil, err
		}
		cmd.ExtraFiles = files
		cmd.Env = append(cmd.Environ(), env...)
	}
	if !child.InheritsLock {
		lock.Close()
		return cmd, cmd.Start()
	}
	cmd.ExtraFiles = []*os.File{lock.File}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	if err := lock.SetPID(cmd.Process.Pid); err != nil {
		_ = cmd.Process.Kill() // Without a recorded pid, nothing could stop it later.
	}
	return cmd, nil
}
