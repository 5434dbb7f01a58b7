package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/install"
)

func installCommand() *cobra.Command {
	var (
		config install.Config
		admin  kcpAdmin
		output string
	)
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Publish Slipway's API in a kcp, and make the provider's identity",
		Long:  "Publish Slipway's API in a kcp, and make the provider's identity.\n\nRun it as an admin of kcp, and again after each upgrade.",
		Args:  command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if config.Workspace, err = admin.home(); err != nil {
				return err
			}
			if slices.Contains(config.AllowBind, "") {
				return errors.New("--allow-bind is empty: name a group, such as system:authenticated")
			}
			if err := command.CheckReplaceable(output, install.ProviderContext, true); err != nil {
				return fmt.Errorf("%w: give another --provider-kubeconfig", err)
			}
			if config.KCP, err = admin.config(); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), admin.timeout)
			defer cancel()
			config.Warnings = cmd.ErrOrStderr()
			kubeconfig, err := install.Run(ctx, config)
			if err != nil {
				return err
			}
			if err := command.SavePrivate(output, kubeconfig); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Installed %s in %s. The provider's kubeconfig is %s.\n", v1alpha1.ExportName, config.Workspace, output)
			return nil
		},
	}
	flags := cmd.Flags()
	admin.addFlags(flags, "the workspace for the export, which is made if it is missing")
	flags.StringArrayVar(&config.AllowBind, "allow-bind", nil, "let a `group` bind the export and use the workspace type; may be repeated")
	flags.StringVar(&output, "provider-kubeconfig", "provider.kubeconfig", "the `file` to write the provider's kubeconfig to")
	return cmd
}
