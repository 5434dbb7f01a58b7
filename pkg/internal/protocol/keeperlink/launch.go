package keeperlink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

// ErrInactive means that a cluster may not run: it is orphaned, being deleted, or no longer this host's.
var ErrInactive = errors.New("the cluster is not active")

// maxDialDelay is the longest pause between two attempts to reach a keeper that is starting or exiting.
const maxDialDelay = 100 * time.Millisecond

// dialOrLaunch connects to a cluster's keeper, and starts the keeper if there is none. Any number of processes may
// call it at once: the process that gets the lock starts the keeper.
func (c Client) dialOrLaunch(ctx context.Context, id state.ID) (conn fdpass.Conn, launched bool, err error) {
	for delay := time.Millisecond; ; delay = min(2*delay, maxDialDelay) {
		conn, err = c.dial(id)
		if launched = errors.Is(err, ErrNotRunning); launched {
			conn, err = c.launch(id)
		}
		// The lock is held with no listener while a keeper starts or exits. EAGAIN means a full backlog.
		if !errors.Is(err, proclock.ErrHeld) && !errors.Is(err, syscall.EAGAIN) {
			return conn, launched, err
		}
		if !backoff.Sleep(ctx, delay) {
			return fdpass.Conn{}, false, fmt.Errorf("reach the keeper: %w", ctx.Err())
		}
	}
}

// launch starts a keeper and connects to it. The keeper inherits its lock and its listener, so callers can queue
// before it runs.
func (c Client) launch(id state.ID) (fdpass.Conn, error) {
	dir := c.Dir.Cluster(id)
	lock, err := proclock.TryAcquire(dir.KeeperLock())
	if err != nil {
		return fdpass.Conn{}, err
	}
	defer lock.Close()
	// Read the record under the lock: a process that deactivates a cluster saves that first, and then takes the lock.
	cluster, err := dir.Load()
	if err != nil {
		return fdpass.Conn{}, err
	}
	isActive := cluster.Lifecycle == state.Active || cluster.IsSpare()
	if !isActive || dir.Fenced() || dir.HasBackup() {
		return fdpass.Conn{}, ErrInactive
	}
	listener, err := fdpass.Listen(dir.KeeperSocket())
	if err != nil {
		return fdpass.Conn{}, err
	}
	defer listener.Close()
	if err := c.spawn(cluster, lock, listener); err != nil {
		return fdpass.Conn{}, fmt.Errorf("start the keeper: %w", err)
	}
	return c.dial(id)
}

func (c Client) spawn(cluster *state.Cluster, lock proclock.Lock, listener *net.UnixListener) error {
	id, cgroups := cluster.ID, cluster.Capacity.Cgroups
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	crashLog, err := openCrashLog(c.Dir.Cluster(id).LogFile("keeper-crash"))
	if err != nil {
		return err
	}
	defer crashLog.Close()
	cmd := &exec.Cmd{
		Path:        c.Executable,
		Args:        []string{"slipway", "keeper", "--state-dir=" + string(c.Dir), "--id=" + string(id)},
		Env:         keeperEnvironment(),
		Dir:         "/",
		Stderr:      crashLog,
		ExtraFiles:  []*os.File{lock.File, socket},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = cmd.Wait() // the keeper logs why it exits
		// A keeper cannot remove the cgroup that it is in. If this process has exited first, the provider does that.
		cgroups.PruneAfter(context.Background(), string(id))
	}()
	return nil
}

// openCrashLog opens the file for a keeper's stderr, where a panic goes. It truncates a file of over 1 MiB.
func openCrashLog(path string) (*os.File, error) {
	if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if fileinfo.Size(path) > 1<<20 {
		flags |= os.O_TRUNC
	}
	return os.OpenFile(path, flags, 0o600)
}

// keeperEnvironment returns an environment that keeps a keeper's memory small, because a host runs a keeper for each
// awake cluster. The last value of a variable counts, so the operator's GOGC wins. Without MALLOC_ARENA_MAX, SQLite
// would get a heap for each thread that has ever run it.
func keeperEnvironment() []string {
	return slices.Concat([]string{"GOGC=50", "GODEBUG=memprofilerate=0"}, os.Environ(), []string{"MALLOC_ARENA_MAX=1"})
}
