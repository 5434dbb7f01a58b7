// Package supervisor keeps processes running. They hold their own logs and locks, so they outlive a
// supervisor that is killed, and the next one waits on those locks instead of starting more.
package supervisor

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

// Child is a process to keep running.
type Child struct {
	Role state.Role
	Path string
	Args []string
	// Dir and Env are the supervisor's own if they are not set.
	Dir string
	Env []string
	// Prepare, if set, is called before each start, under the role's lock, and returns more arguments.
	Prepare func(context.Context) ([]string, error)
	// Sockets, if set, is called likewise, and returns files to pass, and the environment that says so.
	Sockets func(context.Context) ([]*os.File, []string, error)
	// Foreign is for a program that does not take its role's lock itself.
	Foreign bool
}

// Supervisor is the children of one supervisor.
type Supervisor struct {
	dir state.Dir
	// Failed hears of each Child that ends, or cannot be started. It has to be set before Start.
	Failed func(error)

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// New returns an empty Set, whose logs and locks are in dir.
func New(dir state.Dir) *Supervisor {
	c := &Supervisor{dir: dir}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Start keeps a child running.
func (c *Supervisor) Start(ch Child) {
	log := logFile(c.dir.Path("logs", string(ch.Role)+".log"))
	c.running.Go(func() { log.keepSmall(c.ctx) })
	c.running.Go(func() {
		pauses := backoff.Backoff{Max: 10 * time.Second}
		for {
			began := time.Now()
			err := c.runOnce(ch, log)
			if c.ctx.Err() != nil {
				return
			}
			slog.Warn("restarting", "role", ch.Role, "error", err)
			c.Failed(err)
			select {
			case <-c.ctx.Done():
				return
			case <-time.After(pauses.After(time.Since(began))):
			}
		}
	})
}

// Release stops restarting, and leaves the processes running.
func (c *Supervisor) Release() {
	c.cancel()
	c.running.Wait()
}

func (c *Supervisor) runOnce(ch Child, log logFile) error {
	lock, err := proclock.Acquire(c.ctx, c.dir.LockFile(ch.Role))
	if err != nil {
		return fmt.Errorf("start %s: %w", ch.Role, err)
	}
	from := log.size() // only now has the last one ceased to write
	cmd, err := c.spawn(ch, log, lock)
	if err != nil {
		return fmt.Errorf("start %s: %w", ch.Role, err)
	}
	ended := make(chan error, 1)
	go func() {
		ended <- fmt.Errorf("%s ended (%s): %s: see %s", ch.Role, exitOf(cmd), log.lastWords(from), log)
	}()
	if !ch.Foreign {
		// Until it holds its lock, nothing that stops the instance can find it.
		_ = wait.PollUntilContextCancel(context.Background(), 50*time.Millisecond, true, func(context.Context) (bool, error) {
			return len(ended) > 0 || c.dir.IsRunning(ch.Role), nil
		})
	}
	select {
	case err := <-ended:
		return err
	case <-c.ctx.Done():
		return nil
	}
}

func exitOf(cmd *exec.Cmd) *os.ProcessState {
	_ = cmd.Wait() // the state says it all
	return cmd.ProcessState
}

// spawn closes the role's lock, or leaves it to the child.
func (c *Supervisor) spawn(ch Child, log logFile, lock proclock.Lock) (*exec.Cmd, error) {
	defer lock.Close()
	out, err := log.open()
	if err != nil {
		return nil, err
	}
	defer out.Close()
	cmd := &exec.Cmd{
		Path: ch.Path, Args: slices.Concat([]string{ch.Path}, ch.Args), Dir: ch.Dir, Env: ch.Env, Stdout: out, Stderr: out,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // a Ctrl-C is for the supervisor, which stops them in order
	}
	if ch.Prepare != nil {
		more, err := ch.Prepare(c.ctx)
		if err != nil {
			return nil, err
		}
		cmd.Args = append(cmd.Args, more...)
	}
	if ch.Sockets != nil {
		files, env, err := ch.Sockets(c.ctx)
		defer fdpass.Files(files).Close()
		if err != nil {
			return nil, err
		}
		cmd.ExtraFiles, cmd.Env = files, append(cmd.Environ(), env...)
	}
	if !ch.Foreign {
		lock.Close()
		return cmd, cmd.Start()
	}
	cmd.ExtraFiles = []*os.File{lock.File}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	if err := lock.SetPID(cmd.Process.Pid); err != nil {
		_ = cmd.Process.Kill() // nothing could stop it later
	}
	return cmd, nil
}
