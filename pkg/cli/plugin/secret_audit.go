package plugin

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/uservault"
)

func secretAuditCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var tail int
	cmd := &cobra.Command{
		Use:   "audit [PATH]",
		Short: "Print the Vault's audit log, as one JSON object per line",
		Long: "Print the Vault's audit log, as one JSON object per line, oldest first. It says who read, wrote or deleted which secret.\n\n" +
			"With a PATH, it prints only the entries of that secret, and of all under it.",
		Args: command.Args(0, 1),
	}
	withVault := newVaultUser(cmd, flags)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var path string
		if len(args) > 0 {
			path = args[0]
			if err := uservault.CheckPath(strings.TrimSuffix(path, "/")); err != nil {
				return err
			}
		}
		if tail < -1 {
			return fmt.Errorf("--tail %d is not a number of entries: give -1 for all", tail)
		}
		return withVault(func(ctx context.Context, vault *uservault.Client) error {
			return vault.Audit(ctx, path, tail, cmd.OutOrStdout())
		})
	}
	cmd.Flags().IntVar(&tail, "tail", -1, "print only this many of the last entries; -1 is all")
	return cmd
}
