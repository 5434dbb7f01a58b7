package plugin

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/nodes/join"
)

const maxTokenTTL = 720 * time.Hour

func newJoinCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "join NAME",
		Short: "Print a script that adds a machine of yours to a cluster as a node",
		Long: `Print a script that adds a machine of yours to a cluster as a node. Run it as root on that machine.

The script contains a new token, which can only join nodes. It works until it expires, or until you
delete its JoinToken.`,
		Example: "  kubectl slipway join dev | ssh my-machine sudo sh",
		Args:    command.Args(1, 1),
	}
	r := newRunner(cmd, flags)
	cloudInit := cmd.Flags().Bool("cloud-init", false, "print cloud-init user data instead of a shell script")
	ttl := cmd.Flags().Duration("ttl", time.Hour, "how long the token works")

	r.complete = func() error {
		if *ttl > maxTokenTTL {
			return fmt.Errorf("--ttl %s is too long: give at most %s", *ttl, maxTokenTTL)
		}
		return validateTTL(*ttl)
	}
	return r.runInBoundWorkspace(func(ctx context.Context, w *workspace) error {
		token, node, err := w.JoinTokens.Issue(ctx, r.args[0], *ttl)
		if err != nil {
			return err
		}
		cmd.PrintErrf("The token works until %s. To revoke it: kubectl delete jointoken %s\n",
			token.Status.ExpiresAt.Format(time.RFC3339), token.Name)
		if strings.HasPrefix(node.Server, "https://"+join.LocalAddress+":") {
			cmd.PrintErrf("warning: only a node from slipway local-node reaches %s: "+
				"for other machines, ask the operator for a --node-address\n", node.Server)
		}

		text := node.Script(command.Quote)
		if *cloudInit {
			text = node.CloudInit()
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), text)
		return err
	})
}
