package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/install"
	"slipway.dev/slipway/pkg/internal/kube"
)

func installCommand() *cobra.Command {
	var (
		config            install.Config
		workspace, output string
		timeout           time.Duration
		overrides         clientcmd.ConfigOverrides
	)
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Publish Slipway's API in a kcp, and make the provider's identity",
		Long:  "Publish Slipway's API in a kcp, and make the provider's identity.\n\nRun it as an admin of kcp, and again after each upgrade.",
		Args:  command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if config.Workspace, err = kube.ParseWorkspace(workspace); err != nil {
				return fmt.Errorf("--workspace: %w", err)
			}
			if !config.Workspace.HasPrefix(logicalcluster.NewPath("root")) && !strings.Contains(config.Workspace.String(), ":") {
				return fmt.Errorf("--workspace %q is not a whole path: give one such as root:%[1]s", config.Workspace)
			}
			if slices.Contains(config.AllowBind, "") {
				return errors.New("--allow-bind is empty: name a group, such as system:authenticated")
			}
			if err := command.CheckReplaceable(output, install.ProviderContext, true); err != nil {
				return fmt.Errorf("%w: give another --provider-kubeconfig", err)
			}
			config.KCP, err = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &overrides).ClientConfig()
			if clientcmd.IsEmptyConfig(err) {
				return errors.New("no kcp is named: give its admin's kubeconfig in --kubeconfig or $KUBECONFIG")
			} else if err != nil {
				return err
			}
			config.KCP.QPS, config.KCP.WarningHandler = -1, rest.NoWarnings{}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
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
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "", "the kubeconfig of kcp's admin (else $KUBECONFIG)")
	flags.StringVar(&overrides.CurrentContext, "context", "", "the context to use from it")
	flags.StringVar(&workspace, "workspace", v1alpha1.DefaultExportPath, "the workspace for the export, which is made if it is missing")
	flags.StringArrayVar(&config.AllowBind, "allow-bind", nil, "let a `group` bind the export and use the workspace type; may be repeated")
	flags.StringVar(&output, "provider-kubeconfig", "provider.kubeconfig", "the `file` to write the provider's kubeconfig to")
	flags.DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for kcp")
	return cmd
}
