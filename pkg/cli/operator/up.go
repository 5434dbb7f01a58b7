package operator

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/front"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/logging"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider"
	"slipway.dev/slipway/pkg/up"
)

const kcpMountsFlag = "kcp-mounts"

func upCommand() *cobra.Command {
	var (
		config           up.Config
		detach, detached bool
		spares           func() (awake, sleeping int)
		passedOn         provider.Config
		format           *logging.Format
	)
	forProvider, forFront := providerSettings(&passedOn), frontSettings(&front.Config{})
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run everything on this machine, on loopback, with a kcp and a vault of its own",
		Args:  command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if config.Executable, err = os.Executable(); err != nil {
				return err
			}
			dir, err := state.At(config.StateDir)
			if err != nil {
				return err
			}
			logging.To(cmd.ErrOrStderr(), *format, nil)
			logs := "--log-format=" + format.String()
			config.ProviderArgs, config.FrontArgs = append(given(forProvider), logs), append(given(forFront), logs)
			awake, sleeping := spares()
			config.ProviderArgs = append(config.ProviderArgs, fmt.Sprint("--spares=", awake), fmt.Sprint("--sleeping-spares=", sleeping), fmt.Sprint("--retention=", passedOn.Snapshots.Retention))
			config.ExternalVault, config.Check = passedOn.VaultAddress != "", passedOn.Nodes.Check
			if !detached {
				if err := errors.Join(
					passedOn.Host.Check(),
					passedOn.Monitoring.Check(),
					passedOn.Snapshots.Check(cmd.Context(), config.StateDir, cmd.ErrOrStderr()),
					passedOn.Datastores.Check(cmd.Context(), config.StateDir, cmd.ErrOrStderr()),
				); err != nil {
					return err
				}
			}
			if left, _ := os.ReadDir(dir.Path("nodes")); len(left) > 0 && !passedOn.Nodes.Local && !detached && !dir.Runs(state.RoleUp) {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning: this state folder has local nodes, which stay stopped without --local-nodes")
			}
			switch {
			case detached:
				return runDetached(cmd.Context(), config)
			case detach:
				return upInBackground(cmd, dir, config.Executable)
			}
			config.Progress = cmd.ErrOrStderr()
			config.Ready = func() { greet(cmd.OutOrStdout(), "Slipway is up.", dir, "press Ctrl-C") }
			return up.Run(cmd.Context(), config)
		},
	}
	flags := cmd.Flags()
	stateDirFlag(flags, &config.StateDir)
	flags.BoolVar(&detach, "detach", false, "return once everything runs, and leave it running")
	flags.Uint16Var(&config.Port, "port", 0, "the port that all clusters share (else the one of last time, else a free one)")
	flags.Uint16Var(&config.KCPPort, "kcp-port", 0, "kcp's port (else the one of last time, else a free one)")
	kcpFlag(flags, &config.KCP)
	flags.BoolVar(&config.KCPMounts, kcpMountsFlag, false, "turn mounts on in a --kcp of your own, which lets tenants point them at any address")
	componentFlag(flags, components.K3s, &config.K3s)
	spares = spareFlags(flags, 1)
	format = logFormatFlag(flags, "up, the provider, the front and the keepers")
	retentionFlag(flags, &passedOn.Snapshots.Retention, 0)
	vaultFlags(flags, &config.Vault, &config.VaultKeyFile)
	catalogFlag(flags, &config.CatalogFile)
	flags.AddFlagSet(forProvider)
	flags.AddFlagSet(forFront)
	flags.BoolVar(&detached, detachedFlag, false, "")
	flags.Lookup(detachedFlag).Hidden = true
	return cmd
}

func upInBackground(cmd *cobra.Command, dir state.Dir, executable string) error {
	running, err := up.Running(cmd.Context(), string(dir))
	if err != nil {
		return err
	}
	headline := "Slipway is up."
	if running {
		headline = "Slipway is already up."
		cmd.Flags().Visit(func(f *pflag.Flag) {
			if f.Name != "state-dir" && f.Name != "detach" {
				err = fmt.Errorf("an instance already runs on %s, so --%s cannot apply: run slipway down first", dir, f.Name)
			}
		})
		if err != nil {
			return err
		}
	} else if err := startDetached(cmd.Context(), executable, dir, cmd.ErrOrStderr()); err != nil {
		return err
	}
	greet(cmd.OutOrStdout(), headline, dir, command.Quote(os.Args[0])+" down --state-dir "+command.Quote(string(dir)))
	return nil
}

func greet(out io.Writer, headline string, dir state.Dir, stop string) {
	fmt.Fprintf(out, `%s To work in the workspace root:demo:

  export PATH=%s:"$PATH" KUBECONFIG=%s
  kubectl slipway create dev

`, headline, command.Quote(dir.Path("bin")), command.Quote(dir.Path("user.kubeconfig")))
	if url := dir.MetricsURL(); url != "" {
		fmt.Fprintln(out, "Metrics:", url)
	}
	fmt.Fprintln(out, "To stop:", stop)
}

func downCommand() *cobra.Command {
	var stateDir string
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Stop every process of a state folder, and keep its data",
		Args:  command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := os.Stat(stateDir); os.IsNotExist(err) && stateDir != "" {
				fmt.Fprintf(cmd.OutOrStdout(), "Nothing to stop: there is no state folder at %s.\n", stateDir)
				return nil
			}
			if err := up.Down(cmd.Context(), stateDir); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Slipway is down. Its data stays in %s.\n", stateDir)
			return nil
		},
	}
	stateDirFlag(cmd.Flags(), &stateDir)
	return cmd
}
