// Package keeperupgrade replaces the keepers that run another binary than this process.
//
// It only shuts the outdated keepers down, and leaves it to the provider and the front to start their successors. A
// keeper that this process started would belong to the operator's login session, and end with it.
package keeperupgrade

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	pollInterval  = 100 * time.Millisecond
	statusTimeout = 2 * time.Second
)

// Upgrader replaces the outdated keepers of a state folder.
type Upgrader struct {
	Dir state.Dir
	// Concurrency is how many keepers are replaced at a time.
	Concurrency int
	// Timeout is how long one cluster may take to be Ready again.
	Timeout time.Duration
	// Out gets a line for each keeper that has been replaced, and the result.
	Out   io.Writer
	outMu sync.Mutex
}

// Run replaces every outdated keeper. After a failure it finishes the replacements in flight, and starts no more.
func (u *Upgrader) Run(ctx context.Context) error {
	for _, role := range []state.Role{state.RoleProvider, state.RoleFront} {
		pid, _, _ := proclock.Holder(u.Dir.LockFile(role))
		if pid == 0 {
			return fmt.Errorf("no %s runs on %s: start it first", role, u.Dir)
		}
		outdated, err := isOutdated(pid)
		if err != nil {
			return err
		}
		if outdated {
			return fmt.Errorf("the %s runs another binary than this one: restart it first, or run that one", role)
		}
	}
	ids, err := u.Dir.IDs()
	if err != nil {
		return err
	}

	group, untilFailure := errgroup.WithContext(ctx)
	group.SetLimit(u.Concurrency)
	for _, id := range ids {
		group.Go(func() error {
			if untilFailure.Err() != nil {
				return ctx.Err()
			}
			return u.replace(ctx, id)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	fmt.Fprintln(u.Out, "Every keeper runs this binary.")
	return nil
}

// replace shuts a cluster's keeper down if it is outdated. If the cluster was Ready, it waits until it is Ready again.
func (u *Upgrader) replace(ctx context.Context, id state.ID) error {
	oldPID := u.keeperPID(id)
	if outdated, err := isOutdated(oldPID); !outdated {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, u.Timeout)
	defer cancel()
	dir := u.Dir.Cluster(id)
	name := "the spare " + string(id)
	if record, err := dir.Load(); err == nil && !record.IsSpare() {
		name = fmt.Sprintf("%s in %q", record.Owner.Name, record.Owner.Workspace)
	}

	wasReady, err := u.shutDown(ctx, id, oldPID)
	if err != nil {
		return fmt.Errorf("stop the keeper of %s: %w; no more are replaced", name, err)
	}
	var status keeperlink.Status
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		if u.keeperPID(id) == oldPID {
			return false, nil
		}
		status = u.status(ctx, id)
		return !wasReady || status.State == keeperlink.Ready || !shouldRun(dir), nil
	})
	if err != nil {
		return fmt.Errorf("%s is not Ready again (%s %s): see %s; no more are replaced",
			name, status.State, status.Message, dir.LogFile("keeper"))
	}

	if wasReady && status.State != keeperlink.Ready {
		name += ", which no longer runs here: it sleeps, has found no room, or has been moved or deleted"
	}
	u.outMu.Lock()
	defer u.outMu.Unlock()
	fmt.Fprintln(u.Out, "replaced the keeper of", name)
	return nil
}

// shutDown waits until a keeper can exit safely, and tells it to. It reports whether the cluster was Ready by then.
func (u *Upgrader) shutDown(ctx context.Context, id state.ID, pid int) (wasReady bool, err error) {
	var status keeperlink.Status
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		status = u.status(ctx, id)
		return u.keeperPID(id) != pid || canShutDown(status), nil
	})
	if err != nil {
		return false, errors.New("it is starting, rolling or not answering: run this again later")
	}

	wasReady = status.State == keeperlink.Ready
	if u.keeperPID(id) != pid {
		return wasReady, nil
	}
	err = keeperlink.Client{Dir: u.Dir}.Shutdown(ctx, id)
	if u.keeperPID(id) != pid { // the keeper may have exited before it replied
		return wasReady, nil
	}
	return wasReady, err
}

// canShutDown reports whether a keeper can exit without failing requests. It cannot while it does not answer, holds
// requests during a start, or rolls. A start that reports a message is stuck, and is not waited for.
func canShutDown(status keeperlink.Status) bool {
	starting := (status.State == keeperlink.Starting || status.State == keeperlink.Waking) && status.Message == ""
	return status.State != "" && !starting && status.Roll == ""
}

func (u *Upgrader) keeperPID(id state.ID) int {
	pid, _, _ := proclock.Holder(u.Dir.Cluster(id).KeeperLock())
	return pid
}

// status asks a cluster's keeper for its status. It returns the zero value if the keeper does not answer.
func (u *Upgrader) status(ctx context.Context, id state.ID) keeperlink.Status {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status, _ := keeperlink.Client{Dir: u.Dir}.Status(ctx, id)
	return status
}

// isOutdated reports whether a process runs another binary than this process. It is false for one that has exited.
func isOutdated(pid int) (bool, error) {
	theirs, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("%w: run this as the user of the provider", err)
	}
	own, err := os.Stat("/proc/self/exe")
	return !os.SameFile(own, theirs), err
}

// shouldRun reports whether a cluster is meant to run here. It may have been put to sleep, moved or deleted meanwhile.
func shouldRun(dir state.ClusterDir) bool {
	record, err := dir.Load()
	if err != nil {
		return false
	}
	keeperState, _ := dir.KeeperState() // a keeper also ignores a file that it cannot read
	return (record.Lifecycle == state.Active || record.IsSpare()) && record.ShouldRun(keeperState)
}
