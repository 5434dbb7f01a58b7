package operator

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/front"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/process/logging"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider"
	"slipway.dev/slipway/pkg/up"
)

// upOptions are the flags of up.
type upOptions struct {
	config           up.Config
	detach, detached bool
	unset            []string
	spares           func() (awake, sleeping int)
	format           *logging.Format
	// forProvider and forFront are passed on as arguments. provider holds the values of the first, to be checked.
	forProvider, forFront *pflag.FlagSet
	provider              provider.Config
}

func upCommand() *cobra.Command {
	o := &upOptions{}
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run everything on this machine, on loopback, with a kcp and a vault of its own",
		Long: `Run everything on this machine, on loopback, with a kcp and a vault of its own.

The state folder remembers the flags of each start that works, --config too, and the next start uses them again.
Give a flag to change it, or --unset NAME to go back to its default.`,
		Args: command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	stateDirFlag(flags, &o.config.StateDir)
	flags.BoolVar(&o.detach, "detach", false, "return once everything runs, and leave it running")
	flags.StringSliceVar(&o.unset, unsetFlag, nil, "the `names` of remembered flags to forget, such as local-nodes")
	flags.Uint16Var(&o.config.Port, "port", 0, "the port that all clusters share (else the one of last time, else a free one)")
	flags.Uint16Var(&o.config.KCPPort, "kcp-port", 0, "kcp's port (else the one of last time, else a free one)")
	kcpFlag(flags, &o.config.KCP)
	flags.BoolVar(&o.config.KCPMounts, "kcp-mounts", false, "enable mounts in a kcp given with --kcp; tenants can then point them at any address")
	componentFlag(flags, components.K3s, &o.config.K3s)
	o.spares = spareFlags(flags, 1)
	o.format = logFormatFlag(flags, "up, the provider, the front and the keepers")
	vaultFlags(flags, &o.config.Vault, &o.config.VaultKeyFile)
	catalogFlag(flags, &o.config.CatalogFile)
	o.forProvider, o.forFront = providerSettings(&o.provider), frontSettings(&front.Config{})
	flags.AddFlagSet(o.forProvider)
	flags.AddFlagSet(o.forFront)
	flags.BoolVar(&o.detached, detachedFlag, false, "")
	flags.Lookup(detachedFlag).Hidden = true
	return cmd
}

func (o *upOptions) run(cmd *cobra.Command) error {
	dir, err := state.At(o.config.StateDir)
	if err != nil {
		return err
	}
	if o.detach && !o.detached {
		running, err := up.Running(cmd.Context(), string(dir))
		if err != nil {
			return err
		}
		if running {
			return alreadyUp(cmd, dir)
		}
	}
	flags, err := o.complete(cmd.Flags(), dir)
	if err != nil {
		return err
	}
	logging.To(cmd.ErrOrStderr(), *o.format, nil)
	if o.detached { // the process that started this one has done the rest
		return runDetached(cmd.Context(), o.config)
	}
	if err := unsetHostSettings(dir, o.unset, func() error { return flags.annotate(o.check(cmd, dir)) }); err != nil {
		return err
	}
	return flags.annotate(o.start(cmd, dir))
}

// complete fills in config, from the command line and from what the state folder remembers.
func (o *upOptions) complete(set *pflag.FlagSet, dir state.Dir) (*rememberedFlags, error) {
	for i, name := range o.unset {
		o.unset[i] = canonicalName(name)
	}
	flags, err := recallFlags(set, dir, o.unset)
	if err != nil {
		return nil, err
	}
	o.config.Flags = flags.Flags
	logs := "--log-format=" + o.format.String()
	awake, sleeping := o.spares()
	o.config.ProviderArgs = append(given(o.forProvider), logs, fmt.Sprint("--spares=", awake), fmt.Sprint("--sleeping-spares=", sleeping))
	o.config.FrontArgs = append(given(o.forFront), logs)
	o.config.ExternalVault, o.config.Check = o.provider.VaultAddress != "", o.provider.Nodes.Check
	o.config.Executable, err = os.Executable()
	return flags, err
}

func (o *upOptions) check(cmd *cobra.Command, dir state.Dir) error {
	if err := errors.Join(
		o.provider.Host.Check(),
		o.provider.Monitoring.Check(),
		o.provider.Snapshots.Check(cmd.Context(), o.config.StateDir, cmd.ErrOrStderr()),
		o.provider.Datastores.Check(cmd.Context(), o.config.StateDir, cmd.ErrOrStderr()),
	); err != nil {
		return err
	}
	if left, _ := os.ReadDir(dir.Path("nodes")); len(left) > 0 && !o.provider.Nodes.Local && !dir.IsRunning(state.RoleUp) {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning: this state folder has local nodes, which stay stopped without --local-nodes")
	}
	return nil
}

func (o *upOptions) start(cmd *cobra.Command, dir state.Dir) error {
	if !o.detach {
		o.config.Progress = cmd.ErrOrStderr()
		o.config.Ready = func() { greet(cmd, "Slipway is up.", dir, "press Ctrl-C") }
		return up.Run(cmd.Context(), o.config)
	}
	if err := startDetached(cmd.Context(), o.config.Executable, dir, cmd.ErrOrStderr()); err != nil {
		return err
	}
	greet(cmd, "Slipway is up.", dir, downLine(dir))
	return nil
}

func alreadyUp(cmd *cobra.Command, dir state.Dir) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if f.Name != "state-dir" && f.Name != "detach" {
			err = fmt.Errorf("an instance already runs on %s, so --%s cannot apply: run slipway down first", dir, f.Name)
		}
	})
	if err == nil {
		greet(cmd, "Slipway is already up.", dir, downLine(dir))
	}
	return err
}

func downLine(dir state.Dir) string {
	return command.Quote(os.Args[0]) + " down --state-dir " + command.Quote(string(dir))
}

func greet(cmd *cobra.Command, headline string, dir state.Dir, stop string) {
	if err := printSettings(cmd.ErrOrStderr(), dir); err != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning: list the settings:", err)
	}
	out := cmd.OutOrStdout()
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
			dir, err := state.AtUnchecked(stateDir)
			if err != nil {
				return err
			}
			err = checkExists(dir)
			if errors.Is(err, errNoStateDir) && !cmd.Flags().Changed("state-dir") { // nobody can have mistyped the default
				fmt.Fprintf(cmd.OutOrStdout(), "Nothing to stop: there is no state folder at %s.\n", stateDir)
				return nil
			}
			if err != nil {
				return err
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
