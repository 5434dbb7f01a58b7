package up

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

	"slipway.dev/slipway/pkg/internal/backoff"
	"slipway.dev/slipway/pkg/internal/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

// child is a process to keep running.
type child struct {
	role state.Role
	path string
	args []string
	// moreArgs, if set, is asked at each start.
	moreArgs func(context.Context) ([]string, error)
	// foreign is for a program that does not take its role's lock itself.
	foreign bool
}

// children keeps processes running. They hold their own logs and locks, so they outlive a
// supervisor that is killed, and the next one waits on those locks instead of starting more.
type children struct {
	dir state.Dir
	// failed hears of each child that ends.
	failed func(error)

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func newChildren(dir state.Dir) *children {
	c := &children{dir: dir}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

func (c *children) start(ch child) {
	log := logFile(c.dir.Path("logs", string(ch.role)+".log"))
	c.running.Go(func() { log.keepSmall(c.ctx) })
	c.running.Go(func() {
		pauses := backoff.Backoff{Max: 10 * time.Second}
		for {
			began := time.Now()
			err := c.runOnce(ch, log)
			if c.ctx.Err() != nil {
				return
			}
			slog.Warn("restarting", "role", ch.role, "error", err)
			c.failed(fmt.Errorf("%s ended (%w): %s: see %s", ch.role, err, log.lastLine(), log))
			select {
			case <-c.ctx.Done():
				return
			case <-time.After(pauses.After(time.Since(began))):
			}
		}
	})
}

// release stops restarting, and leaves the processes running.
func (c *children) release() {
	c.cancel()
	c.running.Wait()
}

func (c *children) runOnce(ch child, log logFile) error {
	cmd, err := c.spawn(ch, log)
	if err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- fmt.Errorf("%s", exitOf(cmd)) }()
	if !ch.foreign {
		// Until it holds its lock, nothing that stops the instance can find it.
		_ = await(context.Background(), func() bool { return len(ended) > 0 || held(c.dir, ch.role) })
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

func (c *children) spawn(ch child, log logFile) (*exec.Cmd, error) {
	lock, err := proclock.Acquire(c.ctx, c.dir.Lock(ch.role))
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	out, err := log.open()
	if err != nil {
		return nil, err
	}
	defer out.Close()
	cmd := &exec.Cmd{
		Path: ch.path, Args: slices.Concat([]string{ch.path}, ch.args), Stdout: out, Stderr: out,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // a Ctrl-C is for the supervisor, which stops them in order
	}
	if ch.moreArgs != nil {
		more, err := ch.moreArgs(c.ctx)
		if err != nil {
			return nil, err
		}
		cmd.Args = append(cmd.Args, more...)
	}
	if !ch.foreign {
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
