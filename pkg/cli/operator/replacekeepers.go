package operator

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/cli/operator/internal/keeperupgrade"
	"slipway.dev/slipway/pkg/internal/state"
)

func replaceKeepersCommand() *cobra.Command {
	u := &keeperupgrade.Upgrader{}
	run := func(cmd *cobra.Command, dir state.Dir, _ []string) error {
		u.Dir = dir
		u.Out = cmd.OutOrStdout()
		return u.Run(cmd.Context())
	}
	cmd := withStateDir(existingDir, run, &cobra.Command{
		Use:   "replace-keepers",
		Short: "After an upgrade, restart the running clusters on this binary, a few at a time",
		Long: `After an upgrade, restart the running clusters on this binary, a few at a time.

Restart the provider and the front first. Each keeper that runs another binary then finishes its requests
and exits, while new connections wait for the next keeper. The command stops at the first cluster that does
not come back, and you can run it again.`,
		Args: command.Args(0, 0),
		PreRunE: func(*cobra.Command, []string) error {
			if u.Concurrency < 1 || u.Timeout <= 0 {
				return errors.New("--at-once and --cluster-timeout have to be above zero")
			}
			return nil
		},
	})
	cmd.Flags().IntVar(&u.Concurrency, "at-once", 2, "how many clusters to restart at a time")
	cmd.Flags().DurationVar(&u.Timeout, "cluster-timeout", 5*time.Minute,
		"how long to wait for each cluster to be Ready again")
	return cmd
}
