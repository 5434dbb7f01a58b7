package operator

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/cli/operator/internal/drain"
	"slipway.dev/slipway/pkg/internal/kube"
)

func drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain HOST",
		Short: "Move a host's clusters to other hosts, and keep new ones off it",
		Long: `Move a host's clusters to other hosts, and keep new clusters off it until you run this with --undo.

It sets spec.drain on the Host, and waits until the host is empty. If you interrupt it, the hosts keep
moving the clusters. You can run it on any machine, with the provider's kubeconfig or an admin's.`,
		Args: command.Args(1, 1),
	}
	flags := cmd.Flags()
	kubeconfig := flags.String("kubeconfig", "", "the provider's kubeconfig, or an admin's (default: $KUBECONFIG)")
	workspace := flags.String("workspace", "", "the provider's workspace (default: the kubeconfig's workspace)")
	undo := flags.Bool("undo", false, "let the host take new clusters again; no cluster moves back")
	timeout := flags.Duration("timeout", time.Minute, "stop waiting when no cluster has moved for this long")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := providerWorkspaceClient(*kubeconfig, *workspace)
		if err != nil {
			return err
		}
		if *timeout <= 0 {
			return errors.New("--timeout has to be above zero")
		}
		d := drain.Drainer{Client: client, Host: args[0], Timeout: *timeout, Out: cmd.OutOrStdout()}
		if *undo {
			return d.Undo(cmd.Context())
		}
		return d.Drain(cmd.Context())
	}
	return cmd
}

func providerWorkspaceClient(kubeconfig, workspace string) (dynamic.Interface, error) {
	config, err := loadKubeconfig(kubeconfig, "", "the provider's")
	if err != nil {
		return nil, err
	}
	config.Timeout = 30 * time.Second
	if workspace == "" {
		return dynamic.NewForConfig(config)
	}
	path, err := kube.ParseWorkspace(workspace)
	if err != nil {
		return nil, fmt.Errorf("--workspace: %w", err)
	}
	return kube.WorkspaceClient(config, path)
}
