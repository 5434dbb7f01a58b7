package operator

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/cli/operator/internal/hostsettings"
	"slipway.dev/slipway/pkg/front"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/process/logging"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider"
	"slipway.dev/slipway/pkg/up"
)

// detachedFlag marks the process that "up --detach" leaves running.
const detachedFlag = "detached"

// upOptions holds the flags of up.
type upOptions struct {
	config           up.Config
	detach, detached bool
	unset            []string
	spares           func() (frozen, sleeping int)
	logFormat        *logging.Format
	// providerFlags and frontFlags are passed on to those processes as arguments.
	providerFlags, frontFlags *pflag.FlagSet
	// provider holds the values of providerFlags, so that they can be checked before anything starts.
	provider provider.Config
}

func upCommand() *cobra.Command {
	o := &upOptions{}
	cmd := withStateDir(state.At, o.run, &cobra.Command{
		Use:   "up",
		Short: "Run all of Slipway on this machine, with a kcp and a vault of its own",
		Long: `Run all of Slipway on this machine, on loopback, with a kcp and a vault of its own.

When it is ready, it prints the commands with which to create a first cluster. Press Ctrl-C to stop it or,
after --detach, run slipway down. The data stays in the state folder, and the next start brings it back.

The state folder also remembers the flags of each successful start, including --config, and the next start
uses them again. Give a flag to change it, or --unset NAME to go back to its default.`,
		Args: command.Args(0, 0),
	})
	flags := cmd.Flags()
	flags.BoolVar(&o.detach, "detach", false, "return once everything is ready, and leave it running")
	flags.StringSliceVar(&o.unset, unsetFlag, nil, "the `names` of remembered flags to forget, such as local-nodes")
	flags.Uint16Var(&o.config.Port, "port", 0,
		"the port that all clusters share (default: as last time, else a free port)")
	flags.Uint16Var(&o.config.KCPPort, "kcp-port", 0, "kcp's port (default: as last time, else a free port)")
	flags.BoolVar(&o.config.KCPMounts, "kcp-mounts", false,
		"enable mounts in a kcp given with --kcp; tenants can then point them at any address")
	addComponentFlag(flags, components.KCP, &o.config.KCP)
	addComponentFlag(flags, components.K3s, &o.config.K3s)
	addVaultFlags(flags, &o.config.Vault, &o.config.VaultKeyFile)
	addCatalogFlag(flags, &o.config.CatalogFile)
	o.spares = addSpareFlags(flags)
	o.logFormat = addLogFormatFlag(flags, "up, the provider, the front and the keepers")
	o.providerFlags = sharedProviderFlags(&o.provider)
	o.frontFlags = sharedFrontFlags(&front.Config{})
	flags.AddFlagSet(o.providerFlags)
	flags.AddFlagSet(o.frontFlags)
	flags.BoolVar(&o.detached, detachedFlag, false, "")
	flags.Lookup(detachedFlag).Hidden = true
	return cmd
}

func (o *upOptions) run(cmd *cobra.Command, dir state.Dir, _ []string) error {
	if o.detach && !o.detached {
		running, err := up.IsRunning(cmd.Context(), dir)
		if err != nil {
			return err
		}
		if running {
			return reportAlreadyUp(cmd, dir)
		}
	}

	for i, name := range o.unset {
		o.unset[i] = canonicalName(name)
	}
	remembered, err := recallFlags(cmd.Flags(), dir, o.unset)
	if err != nil {
		return err
	}
	if err := o.complete(dir, remembered.Flags); err != nil {
		return err
	}
	logging.Setup(cmd.ErrOrStderr(), *o.logFormat, nil)
	if o.detached { // the parent process has applied --unset, and validated the flags
		return up.RunDetached(cmd.Context(), o.config)
	}

	validate := func() error { return remembered.annotate(o.validate(cmd, dir)) }
	if err := hostsettings.Unset(dir, o.unset, validate); err != nil {
		return err
	}
	return remembered.annotate(o.start(cmd, dir))
}

// complete fills in the parts of config that no flag sets directly.
func (o *upOptions) complete(dir state.Dir, flags up.Flags) (err error) {
	logFormat := "--log-format=" + o.logFormat.String()
	frozen, sleeping := o.spares()
	o.provider.Spares, o.provider.SleepingSpares = frozen, sleeping
	o.config.StateDir = string(dir)
	o.config.Flags = flags
	o.config.ProviderArgs = append(changedArgs(o.providerFlags),
		logFormat, fmt.Sprint("--spares=", frozen), fmt.Sprint("--sleeping-spares=", sleeping))
	o.config.FrontArgs = append(changedArgs(o.frontFlags), logFormat)
	o.config.ExternalVault = o.provider.VaultAddress != ""
	o.config.Check = o.provider.Nodes.Check
	o.config.Executable, err = os.Executable()
	return err
}

// changedArgs returns the flags that have been set, as arguments.
func changedArgs(flags *pflag.FlagSet) (args []string) {
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			args = append(args, "--"+f.Name+"="+f.Value.String())
		}
	})
	return args
}

func (o *upOptions) validate(cmd *cobra.Command, dir state.Dir) error {
	if err := errors.Join(
		o.provider.CheckLimits(),
		o.provider.Host.Check(),
		o.provider.Monitoring.Check(),
		o.provider.Snapshots.Check(cmd.Context(), string(dir), cmd.ErrOrStderr()),
		o.provider.Datastores.Check(cmd.Context(), string(dir), cmd.ErrOrStderr()),
	); err != nil {
		return err
	}
	nodes, _ := os.ReadDir(dir.Path("nodes"))
	if len(nodes) > 0 && !o.provider.Nodes.Local && !dir.IsRunning(state.RoleUp) {
		cmd.PrintErrln("warning: this state folder has local nodes, which stay stopped without --local-nodes")
	}
	return nil
}

func (o *upOptions) start(cmd *cobra.Command, dir state.Dir) error {
	if !o.detach {
		o.config.Progress = cmd.ErrOrStderr()
		o.config.Ready = func() { printWelcome(cmd, dir, "Slipway is up.", "press Ctrl-C") }
		return up.Run(cmd.Context(), o.config)
	}
	args := append(slices.Clip(os.Args), "--"+detachedFlag)
	if err := up.StartDetached(cmd.Context(), dir, o.config.Executable, args, cmd.ErrOrStderr()); err != nil {
		return err
	}
	printWelcome(cmd, dir, "Slipway is up.", downCommandLine(dir))
	return nil
}

// reportAlreadyUp prints how to use the running instance. It fails if the command line has a flag that would need a
// restart.
func reportAlreadyUp(cmd *cobra.Command, dir state.Dir) error {
	for _, name := range commandLineFlags(cmd.Flags()) {
		if name != stateDirFlag && name != "detach" {
			return fmt.Errorf("an instance already runs on %s, so --%s cannot apply: run slipway down first", dir, name)
		}
	}
	printWelcome(cmd, dir, "Slipway is already up.", downCommandLine(dir))
	return nil
}

func downCommandLine(dir state.Dir) string {
	return command.Quote(os.Args[0]) + " down --state-dir " + command.Quote(string(dir))
}

func printWelcome(cmd *cobra.Command, dir state.Dir, headline, howToStop string) {
	if err := printSettings(cmd.ErrOrStderr(), dir); err != nil {
		cmd.PrintErrln("warning: list the settings:", err)
	}
	out := cmd.OutOrStdout()
	fmt.Fprintf(out, `%s To work in the workspace root:demo:

  export PATH=%s:"$PATH" KUBECONFIG=%s
  kubectl slipway create dev

`, headline, command.Quote(dir.Path("bin")), command.Quote(dir.Path("user.kubeconfig")))
	if url := dir.MetricsURL(); url != "" {
		fmt.Fprintln(out, "Metrics:", url)
	}
	fmt.Fprintln(out, "To stop:", howToStop)
}

func downCommand() *cobra.Command {
	// The folder's format is not checked, so that a host can still be stopped after a downgrade.
	return withStateDir(state.AtUnchecked, runDown, &cobra.Command{
		Use:   "down",
		Short: "Stop all of this host's processes and clusters, and keep their data",
		Args:  command.Args(0, 0),
	})
}

func runDown(cmd *cobra.Command, dir state.Dir, _ []string) error {
	path := cmd.Flag(stateDirFlag)
	err := checkExists(dir)
	if errors.Is(err, errNoStateDir) && !path.Changed { // the default cannot have been mistyped
		fmt.Fprintf(cmd.OutOrStdout(), "Nothing to stop: there is no state folder at %s.\n", path.Value)
		return nil
	}
	if err != nil {
		return err
	}
	if err := up.Down(cmd.Context(), dir); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Slipway is down. Its data stays in %s.\n", path.Value)
	return nil
}
