package operator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

func replaceKeepersCommand() *cobra.Command {
	var (
		stateDir string
		atOnce   int
		r        replacement
	)
	cmd := &cobra.Command{
		Use:   "replace-keepers",
		Short: "Move the running clusters onto this binary, a few at a time",
		Long: `Move the running clusters onto this binary, a few at a time. Restart the provider and the front first.

Each keeper that runs another binary finishes its requests and ends, and new connections wait for the next.
It stops at the first cluster that does not come back, and can be run again.`,
		Args: command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if atOnce < 1 || r.patience <= 0 {
				return errors.New("--at-once and --cluster-timeout have to be above zero")
			} else if r.Dir, err = existingDir(stateDir); err != nil {
				return err
			}
			r.out = cmd.OutOrStdout()
			return r.run(cmd.Context(), atOnce)
		},
	}
	stateDirFlag(cmd.Flags(), &stateDir)
	cmd.Flags().IntVar(&atOnce, "at-once", 2, "how many clusters are restarted at a time")
	cmd.Flags().DurationVar(&r.patience, "cluster-timeout", 5*time.Minute, "how long each has to be Ready again")
	return cmd
}

// replacement ends outdated keepers, and leaves it to the provider and the front to start the next. A keeper that it started
// would belong to the operator's login, and end with that.
type replacement struct {
	keeperlink.Client
	patience time.Duration

	printing sync.Mutex
	out      io.Writer
}

// isOutdated reports whether a process runs another binary than this one. It is false for one that has gone.
func isOutdated(pid int) (bool, error) {
	theirs, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("%w: run this as the user of the provider", err)
	}
	own, err := os.Stat("/proc/self/exe")
	return !os.SameFile(own, theirs), err
}

func (r *replacement) run(ctx context.Context, atOnce int) error {
	for _, role := range []state.Role{state.RoleProvider, state.RoleFront} {
		pid, _, _ := proclock.Holder(r.Dir.LockFile(role))
		if pid == 0 {
			return fmt.Errorf("no %s runs on %s: start it first", role, r.Dir)
		} else if outdated, err := isOutdated(pid); err != nil {
			return err
		} else if outdated {
			return fmt.Errorf("the %s runs another binary than this one: restart it first, or run that one", role)
		}
	}
	ids, err := r.Dir.IDs()
	if err != nil {
		return err
	}
	group, going := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, id := range ids {
		group.Go(func() error {
			if going.Err() != nil {
				return ctx.Err()
			}
			return r.replace(ctx, id)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	fmt.Fprintln(r.out, "Every keeper runs this binary.")
	return nil
}

func (r *replacement) keeperOf(id state.ID) int {
	pid, _, _ := proclock.Holder(r.Dir.Cluster(id).KeeperLock())
	return pid
}

func (r *replacement) status(ctx context.Context, id state.ID) keeperlink.Status {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	status, _ := r.Status(ctx, id) // one that does not answer has no state
	return status
}

// dismiss waits until a keeper can be ended safely, and tells it to. It returns the keeper's last status.
func (r *replacement) dismiss(ctx context.Context, id state.ID, pid int) (status keeperlink.Status, err error) {
	keeper, err := os.FindProcess(pid) // so that no successor gets its signal
	if err != nil {
		return status, err
	}
	defer keeper.Release() //nolint:errcheck // it only closes a descriptor
	// A keeper that starts or rolls holds requests, or has them on two slots. A start with a message is stuck, and is not
	// waited for.
	if wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		status = r.status(ctx, id)
		starts := (status.State == keeperlink.Starting || status.State == keeperlink.Waking) && status.Message == ""
		return r.keeperOf(id) != pid || (status.State != "" && !starts && status.Roll == ""), nil
	}) != nil {
		return status, errors.New("it starts, rolls or does not answer: run this again later")
	} else if r.keeperOf(id) != pid || r.Shutdown(ctx, id) == nil {
		return status, nil
	}
	// A keeper of an earlier release does not know Leave.
	if err := keeper.Signal(syscall.SIGTERM); !errors.Is(err, os.ErrProcessDone) {
		return status, err
	}
	return status, nil
}

func (r *replacement) replace(ctx context.Context, id state.ID) error {
	old := r.keeperOf(id)
	if outdated, err := isOutdated(old); !outdated {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, r.patience)
	defer cancel()
	name := "the spare " + string(id)
	if record, err := r.Dir.Cluster(id).Load(); err == nil && record.Lifecycle != state.Spare {
		name = fmt.Sprintf("%s in %q", record.Owner.Name, record.Owner.Workspace)
	}
	before, err := r.dismiss(ctx, id, old)
	if err != nil {
		return fmt.Errorf("end the keeper of %s: %w; no more are replaced", name, err)
	}
	var now keeperlink.Status
	if wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		if r.keeperOf(id) == old {
			return false, nil
		}
		now = r.status(ctx, id)
		return before.State != keeperlink.Ready || now.State == keeperlink.Ready || !shouldRun(r.Dir.Cluster(id)), nil
	}) != nil {
		return fmt.Errorf("%s is not Ready again (%s %s): see %s; no more are replaced", name, now.State, now.Message, r.Dir.Cluster(id).LogFile("keeper"))
	}
	var after string
	if before.State == keeperlink.Ready && now.State != keeperlink.Ready {
		after = ", which no longer runs here: it sleeps, has found no room, or has been moved or deleted"
	}
	r.printing.Lock()
	defer r.printing.Unlock()
	fmt.Fprintf(r.out, "replaced the keeper of %s%s\n", name, after)
	return nil
}

// shouldRun is false for a cluster that has meanwhile been put to sleep, moved or deleted.
func shouldRun(dir state.ClusterDir) bool {
	record, err := dir.Load()
	standing, _ := dir.KeeperState() // a keeper goes on without it too
	return err == nil && (record.Lifecycle == state.Active || record.Lifecycle == state.Spare) && record.ShouldRun(standing)
}
