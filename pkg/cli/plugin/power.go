package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

const (
	// sleepTimeout is well above the time that a keeper takes to exit.
	sleepTimeout = 20 * time.Second
	// wakeStatusTimeout is well above the time that the provider takes to report a wake.
	wakeStatusTimeout = 3 * time.Second
)

func newSleepCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sleep NAME",
		Short: "Put a cluster to sleep now, until its next request",
		Long: `Put a cluster to sleep now, until its next request. Its spec.power must be Auto.

The cluster is frozen, and wakes in a fraction of a second. With --deep its processes end, and it takes
seconds to wake.`,
		Args: command.Args(1, 1),
	}
	r := newRunner(cmd, flags).withOutput("asleep")
	deep := cmd.Flags().Bool("deep", false, "end the cluster's processes, and free its memory")

	return r.runInBoundWorkspace(func(ctx context.Context, w *workspace) error {
		path := fmt.Sprint(v1alpha1.SleepPath, "?deep=", *deep)
		if _, err := r.sendAsAdmin(ctx, w, http.MethodPost, path); err != nil {
			return err
		}
		// The status changes once the cluster is frozen or its last process has exited, unless a client wakes it first.
		latest, err := w.Clusters.WaitForPower(ctx, r.args[0], v1alpha1.Asleep, sleepTimeout)
		if errors.Is(err, context.DeadlineExceeded) && latest != nil && latest.Status.LastUsed != nil {
			return fmt.Errorf("cluster %s slept, and is awake again: "+
				"%s last used it, and an open watch reconnects by itself", r.args[0], latest.Status.LastUsed.User)
		}
		return r.printResult(latest, err)
	})
}

func newWakeCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wake NAME",
		Short: "Wake a sleeping cluster now (any request does so too)",
		Args:  command.Args(1, 1),
	}
	r := newRunner(cmd, flags).withOutput("awake")

	return r.runInBoundWorkspace(func(ctx context.Context, w *workspace) error {
		before, err := r.sendAsAdmin(ctx, w, http.MethodGet, "/version")
		if err != nil {
			return err
		}
		// The cluster has answered, so it is awake, even if no provider is running to update the status for -o.
		latest, err := w.Clusters.WaitForPower(ctx, r.args[0], v1alpha1.Awake, wakeStatusTimeout)
		if errors.Is(err, context.DeadlineExceeded) {
			return r.print(cmp.Or(latest, before))
		}
		return r.printResult(latest, err)
	})
}
