package operator

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/install"
)

func uninstallCommand() *cobra.Command {
	var (
		removal install.Removal
		admin   kcpAdmin
	)
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Take Slipway's API, and the provider's identity, out of a kcp",
		Long: `Take Slipway's API, and the provider's identity, out of a kcp.

It refuses while any workspace has a Cluster, and without --unbind while any is bound. Run it as an admin
of kcp, while the providers still run. If it is interrupted, run it again.`,
		Args: command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if removal.Workspace, err = admin.home(); err != nil {
				return err
			}
			if removal.KCP, err = admin.config(); err != nil {
				return err
			}
			removal.Progress = cmd.OutOrStdout()
			ctx, cancel := context.WithTimeout(cmd.Context(), admin.timeout)
			defer cancel()
			found, err := install.Remove(ctx, removal)
			if err != nil {
				return err
			} else if !found {
				fmt.Fprintf(cmd.OutOrStdout(), "Nothing to uninstall: %s does not hold %s.\n", removal.Workspace, v1alpha1.ExportName)
				return nil
			}
			fmt.Fprintf(cmd.OutOrStdout(), `Uninstalled %s from %s. That workspace stays, and so does what the hosts keep:
their state folders, the vault server and the store of snapshots. Workspaces of the type slipway
stay too, but kcp lets them have no new child. Next, on each host: slipway down or, under
systemd, systemctl disable --now slipway
`, v1alpha1.ExportName, removal.Workspace)
			return nil
		},
	}
	admin.addFlags(cmd.Flags(), "the workspace that Slipway is installed in")
	cmd.Flags().BoolVar(&removal.Unbind, "unbind", false, "delete the bindings that remain, and with them those workspaces' Snapshots and secrets")
	return cmd
}
