package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/files/kubeconfigfile"
	"slipway.dev/slipway/pkg/internal/install"
)

func installCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Add Slipway's API to a kcp, and write the provider's kubeconfig",
		Long: `Add Slipway's API to a kcp, create the provider's service account, and write its kubeconfig.

Run it as an admin of kcp, and again after each upgrade. Then start slipway provider with that kubeconfig.`,
		Args: command.Args(0, 0),
	}
	flags := cmd.Flags()
	admin := addKCPAdminFlags(flags, "the workspace to install into; it is created if it is missing")
	allowBind := flags.StringArray("allow-bind", nil,
		"let a `group` bind Slipway's API and create workspaces of its type; may be repeated")
	output := flags.String("provider-kubeconfig", "provider.kubeconfig",
		"the `file` to write the provider's kubeconfig to")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		config := install.Config{AllowBind: *allowBind, Warnings: cmd.ErrOrStderr()}
		if slices.Contains(config.AllowBind, "") {
			return errors.New("--allow-bind is empty: name a group, such as system:authenticated")
		}
		file := kubeconfigfile.File{Path: *output}
		if err := checkProviderFile(file); err != nil {
			return fmt.Errorf("%w: give another --provider-kubeconfig", err)
		}
		if config.KCP, config.Workspace, err = admin.load(); err != nil {
			return err
		}

		ctx, cancel := context.WithTimeout(cmd.Context(), admin.timeout)
		defer cancel()
		kubeconfig, err := install.Run(ctx, config)
		if err != nil {
			return err
		}
		if err := file.Use(cmd.Context(), kubeconfig); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Installed %s in %s. The provider's kubeconfig is %s.\n",
			v1alpha1.ExportName, config.Workspace, *output)
		return nil
	}
	return cmd
}

// checkProviderFile refuses a file with anybody else's login, because the provider's kubeconfig is copied to each host.
func checkProviderFile(file kubeconfigfile.File) error {
	config, err := file.Check()
	if err != nil {
		return err
	}
	delete(config.AuthInfos, install.ProviderContext)
	if len(config.AuthInfos) > 0 {
		return fmt.Errorf("%s has other logins than the provider's", file.Path)
	}
	return nil
}

func uninstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove Slipway's API, and the provider's service account, from a kcp",
		Long: `Remove Slipway's API, and the provider's service account, from a kcp.

Run it as an admin of kcp, while the providers still run. It changes nothing while any workspace has a
Cluster or, without --unbind, while any workspace is bound. If it is interrupted, run it again.`,
		Args: command.Args(0, 0),
	}
	admin := addKCPAdminFlags(cmd.Flags(), "the workspace that Slipway is installed in")
	unbind := cmd.Flags().Bool("unbind", false,
		"delete the bindings that remain, and with them those workspaces' Snapshots and secrets")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		config := install.RemoveConfig{Unbind: *unbind, Progress: cmd.OutOrStdout()}
		if config.KCP, config.Workspace, err = admin.load(); err != nil {
			return err
		}

		ctx, cancel := context.WithTimeout(cmd.Context(), admin.timeout)
		defer cancel()
		found, err := install.Remove(ctx, config)
		if err != nil {
			return err
		}
		if !found {
			fmt.Fprintf(cmd.OutOrStdout(), "Nothing to uninstall: %s does not hold %s.\n",
				config.Workspace, v1alpha1.ExportName)
			return nil
		}
		fmt.Fprintf(cmd.OutOrStdout(), `Uninstalled %s from %s. That workspace stays, and so does what the hosts keep:
their state folders, the vault server and the snapshot store. Workspaces of the type slipway
stay too, but kcp lets them have no new child. Next, on each host: slipway down or, under
systemd, systemctl disable --now slipway
`, v1alpha1.ExportName, config.Workspace)
		return nil
	}
	return cmd
}
