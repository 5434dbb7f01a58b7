package operator

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/front"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/process/logging"
	"slipway.dev/slipway/pkg/keeper"
	"slipway.dev/slipway/pkg/provider"
)

const defaultAddress = "127.0.0.1:7443"

func providerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "provider --kubeconfig FILE",
		Short: "Run the clusters that the workspaces of a kcp ask for",
		Long: `Run, on this host, the clusters that the workspaces of a kcp ask for.

Run slipway install first, which writes the kubeconfig. Run slipway front too, on the same state folder:
users reach the clusters through it. Clusters keep serving when the provider exits. To stop them, run
slipway down.`,
		Args: command.Args(0, 0),
	}
	loadConfig := addProviderFlags(cmd.Flags())
	format := addLogFormatFlag(cmd.Flags(), "the provider, and of the keepers that start from now on")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config, err := loadConfig()
		if err != nil {
			return err
		}
		if config.KCP == nil { // there is no default, because the usual kubeconfig would be an admin's
			return errors.New("--kubeconfig is missing: give the file that slipway install wrote")
		}
		if config.Executable, err = os.Executable(); err != nil {
			return err
		}
		config.Progress = cmd.ErrOrStderr()
		config.Monitoring.JSONLogs = *format == logging.JSON
		logging.Setup(cmd.ErrOrStderr(), *format, nil)
		return provider.Run(cmd.Context(), config)
	}
	return cmd
}

// addProviderFlags adds all the provider's flags. Call the function that it returns after they have been parsed.
func addProviderFlags(flags *pflag.FlagSet) func() (provider.Config, error) {
	var config provider.Config
	flags.AddFlagSet(sharedProviderFlags(&config))
	kubeconfig := flags.String("kubeconfig", "", "the provider's kubeconfig, which slipway install writes")
	flags.StringVar(&config.PublicAddress, "public-address", defaultAddress,
		"the host:port at which users and kcp reach the front")
	flags.StringVar(&config.Host.PeerAddress, "peer-address", "",
		"the host:port at which other hosts reach this host's front; set it to run several hosts "+
			"(default: as last time)")
	addStateDirFlag(flags, &config.StateDir)
	addCatalogFlag(flags, &config.CatalogFile)
	addComponentFlag(flags, components.K3s, &config.K3s)
	addVaultFlags(flags, &config.Vault, &config.VaultKeyFile)
	spares := addSpareFlags(flags)

	return func() (_ provider.Config, err error) {
		config.Spares, config.SleepingSpares = spares()
		if *kubeconfig == "" {
			return config, nil
		}
		if config.KCP, err = clientcmd.BuildConfigFromFlags("", *kubeconfig); err != nil {
			return config, fmt.Errorf("--kubeconfig: %w", err)
		}
		return config, nil
	}
}

func frontCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "front",
		Short: "Serve the port through which users reach this host's clusters",
		Long: `Serve the one port through which users reach all of this host's clusters.

Run it beside slipway provider, on the same state folder. To upgrade it without refusing a connection,
start the new binary with --replace.`,
		Args: command.Args(0, 0),
	}
	config := addFrontFlags(cmd.Flags())
	format := addLogFormatFlag(cmd.Flags(), "the front")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if config.Executable, err = os.Executable(); err != nil {
			return err
		}
		logging.Setup(cmd.ErrOrStderr(), *format, nil)
		return front.Run(cmd.Context(), *config)
	}
	return cmd
}

func addFrontFlags(flags *pflag.FlagSet) *front.Config {
	config := &front.Config{}
	flags.AddFlagSet(sharedFrontFlags(config))
	flags.StringVar(&config.Listen, "listen", defaultAddress,
		"the host:port to listen on, unless systemd passes a socket")
	flags.BoolVar(&config.Replace, "replace", false,
		"take over from the front that runs on this state folder, without closing its port")
	addStateDirFlag(flags, &config.StateDir)
	return config
}

func keeperCommand() *cobra.Command {
	var config keeper.Config
	cmd := &cobra.Command{
		Use:    "keeper",
		Short:  "Run one cluster; the provider and the front start this",
		Hidden: true,
		Args:   command.Args(0, 0),
		RunE:   func(cmd *cobra.Command, _ []string) error { return keeper.Run(cmd.Context(), config) },
	}
	cmd.Flags().StringVar(&config.ID, "id", "", "the cluster's id")
	addStateDirFlag(cmd.Flags(), &config.StateDir)
	return cmd
}
