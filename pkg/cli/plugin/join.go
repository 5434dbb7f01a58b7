package plugin

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/nodes/join"
)

const maxTokenTTL = 720 * time.Hour

func joinCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var (
		cloudInit bool
		ttl       time.Duration
	)
	cmd := &cobra.Command{
		Use:   "join NAME",
		Short: "Print the commands, or the cloud-init, that make a machine of yours a node",
		Long: `Print the commands, or the cloud-init, that make a machine of yours a node.

They hold a new token, which joins nodes until it expires or its JoinToken is deleted, and does nothing else.`,
		Example: "  kubectl slipway join dev | ssh my-machine sudo sh",
		Args:    command.Args(1, 1),
	}
	timeout := timeoutFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkTTL(ttl); err != nil {
			return err
		} else if ttl > maxTokenTTL {
			return fmt.Errorf("--ttl %s is too long: give at most %s", ttl, maxTokenTTL)
		}
		ctx, cancel := timeout.bound(cmd.Context())
		defer cancel()
		w, err := enterBound(ctx, flags, args[0])
		if err != nil {
			return err
		}
		node, token, err := w.Invite(ctx, args[0], ttl)
		if err != nil {
			return err
		}
		text := node.Script(command.Quote)
		if cloudInit {
			text = node.CloudInit()
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "The token works until %s. To revoke it: kubectl delete jointoken %s\n", token.Status.ExpiresAt.Format(time.RFC3339), token.Name)
		if strings.HasPrefix(node.Server, "https://"+join.LocalAddress+":") {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning: only a node from slipway local-node reaches "+node.Server+": for other machines, ask the operator for a --node-address")
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), text)
		return err
	}
	cmd.Flags().BoolVar(&cloudInit, "cloud-init", false, "print user data for a new machine, and not commands for root's shell")
	cmd.Flags().DurationVar(&ttl, "ttl", time.Hour, "how long the token works")
	return cmd
}
