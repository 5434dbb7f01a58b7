package operator

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultserver"
	"slipway.dev/slipway/pkg/internal/state"
)

func vaultCommand() *cobra.Command {
	var stateDir string
	discard := &cobra.Command{
		Use:   "discard LOGICAL-CLUSTER",
		Short: "Destroy the secrets of an orphaned vault, as slipway status lists it",
		Args:  command.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := existingDir(stateDir)
			if err != nil {
				return err
			}
			record, err := dir.Workspaces().Load(args[0])
			if err != nil {
				return err
			}
			if record == nil || !record.Orphaned() {
				return fmt.Errorf("%s has no orphaned vault: see slipway status", args[0])
			}
			server, err := vault.Follow(dir).Get()
			if err == nil {
				err = server.Destroy(cmd.Context(), dir, record)
			}
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "The secrets of %s are destroyed.\n", args[0])
			}
			return err
		},
	}
	stateDirFlag(discard.Flags(), &stateDir)
	cmd := &cobra.Command{
		Use: "vault discard|reset", Short: "Look after the vault server's data", Args: command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(discard, resetCommand())
	return cmd
}

func resetCommand() *cobra.Command {
	var stateDir, keyFile string
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Let the next start supervise a new, empty vault server",
		Long: `Let the next start supervise a new, empty vault server.

What is left of a supervised server is moved aside, and not removed. An external server is forgotten, and
not touched: the next start then goes back to the supervised one, if there was one.`,
		Args: command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := existingDir(stateDir)
			if err != nil {
				return err
			}
			lock, err := dir.AcquireRole(state.RoleProvider)
			if err != nil {
				return err
			}
			defer lock.Close()
			if external := dir.ExternalVault(); external != nil {
				fmt.Fprintf(cmd.OutOrStdout(), "The server at %s is no longer used.\n", external.URL)
				return os.Remove(dir.VaultFile())
			}
			aside, err := vaultserver.At(dir, keyFile).Reset(cmd.Context())
			for _, path := range aside {
				fmt.Fprintln(cmd.OutOrStdout(), "kept as", path)
			}
			return err
		},
	}
	stateDirFlag(cmd.Flags(), &stateDir)
	cmd.Flags().StringVar(&keyFile, "vault-key-file", "", "the file of the unseal key (else the one of last time)")
	return cmd
}
