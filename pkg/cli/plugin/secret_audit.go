package plugin

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/uservault"
)

func newSecretAuditCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit [PATH]",
		Short: "Print who read, wrote or deleted which secret",
		Long: `Print the Vault's audit log: who read, wrote or deleted which secret. Each entry is one line of JSON,
and the oldest comes first.

With a PATH, only the entries for that secret and the secrets under it are printed.`,
		Args: command.Args(0, 1),
	}
	r := newRunner(cmd, flags)
	tail := cmd.Flags().Int("tail", -1, "print only this many of the last entries; -1 means all")

	var path string
	r.complete = func() error {
		if len(r.args) > 0 {
			path = r.args[0]
			if err := uservault.ValidatePath(strings.TrimSuffix(path, "/")); err != nil {
				return err
			}
		}
		if *tail < -1 {
			return fmt.Errorf("--tail %d is not a number of entries: give -1 for all", *tail)
		}
		return nil
	}
	return r.runWithVault(func(ctx context.Context, vault *uservault.Client) error {
		return vault.CopyAuditLog(ctx, path, *tail, cmd.OutOrStdout())
	})
}
