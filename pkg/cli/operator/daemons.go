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
		Long:  "Run the clusters that the workspaces of a kcp ask for.\n\nClusters go on serving when the provider ends. \"slipway down\" stops them.",
		Args:  command.Args(0, 0),
	}
	read, format := providerFlags(cmd.Flags()), logFormatFlag(cmd.Flags(), "the provider, and of the keepers that start from now on")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config, err := read()
		if err != nil {
			return err
		} else if config.KCP == nil { // no default: that would be an admin's
			return errors.New("--kubeconfig is missing: give the file that slipway install wrote")
		}
		if config.Executable, err = os.Executable(); err != nil {
			return err
		}
		config.Progress, config.Monitoring.JSONLogs = cmd.ErrOrStderr(), *format == logging.JSON
		logging.To(cmd.ErrOrStderr(), *format, nil)
		return provider.Run(cmd.Context(), config)
	}
	return cmd
}

// providerFlags returns a function that gives the Config, once the flags have been read.
func providerFlags(flags *pflag.FlagSet) func() (provider.Config, error) {
	var (
		config     provider.Config
		kubeconfig string
	)
	flags.StringVar(&kubeconfig, "kubeconfig", "", "the provider's kubeconfig, as written by slipway install")
	flags.StringVar(&config.PublicAddress, "public-address", defaultAddress, "the host:port at which users, and kcp, reach the front")
	flags.StringVar(&config.Host.PeerAddress, "peer-address", "", "the host:port at which other hosts reach this one's front, which makes it one of several (else the one of last time)")
	stateDirFlag(flags, &config.StateDir)
	catalogFlag(flags, &config.CatalogFile)
	componentFlag(flags, components.K3s, &config.K3s)
	spares := spareFlags(flags, 0)
	vaultFlags(flags, &config.Vault, &config.VaultKeyFile)
	flags.AddFlagSet(providerSettings(&config))
	return func() (_ provider.Config, err error) {
		config.Spares, config.SleepingSpares = spares()
		if kubeconfig == "" {
			return config, nil
		}
		if config.KCP, err = clientcmd.BuildConfigFromFlags("", kubeconfig); err != nil {
			return config, fmt.Errorf("--kubeconfig: %w", err)
		}
		return config, nil
	}
}

func frontCommand() *cobra.Command {
	var (
		config front.Config
		format *logging.Format
	)
	cmd := &cobra.Command{
		Use:   "front",
		Short: "Serve the port that all of a host's clusters share",
		Args:  command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if config.Executable, err = os.Executable(); err != nil {
				return err
			}
			logging.To(cmd.ErrOrStderr(), *format, nil)
			return front.Run(cmd.Context(), config)
		},
	}
	frontFlags(cmd.Flags(), &config)
	format = logFormatFlag(cmd.Flags(), "the front")
	return cmd
}

func frontFlags(flags *pflag.FlagSet, config *front.Config) {
	flags.StringVar(&config.Listen, "listen", defaultAddress, "the host:port to listen on, unless systemd passes a socket")
	flags.BoolVar(&config.Replace, "replace", false, "take the place, and the socket, of a front that runs on this state folder")
	flags.AddFlagSet(frontSettings(config))
	stateDirFlag(flags, &config.StateDir)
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
	stateDirFlag(cmd.Flags(), &config.StateDir)
	return cmd
}
