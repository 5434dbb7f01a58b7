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
	discard := withStateDir(existingDir, runVaultDiscard, &cobra.Command{
		Use:   "discard LOGICAL-CLUSTER",
		Short: "Destroy the secrets of an orphaned vault that slipway status lists",
		Args:  command.Args(1, 1),
	})
	reset := withStateDir(existingDir, runVaultReset, &cobra.Command{
		Use:   "reset",
		Short: "Start over with a new, empty vault server at the next start",
		Long: `Start over with a new, empty vault server at the next start. Stop the provider first.

The files of a server that Slipway runs are renamed, and not deleted. Your own server, from --vault-address,
is only forgotten: the next start then goes back to the server that Slipway ran before, if there was one.`,
		Args: command.Args(0, 0),
	})
	reset.Flags().String("vault-key-file", "", "the file of the vault server's unseal key (default: as last time)")
	return command.Group(
		&cobra.Command{Use: "vault discard|reset", Short: "Clean up or reset the vault server's data"}, discard, reset)
}

func runVaultDiscard(cmd *cobra.Command, dir state.Dir, args []string) error {
	record, err := dir.Workspaces().Load(args[0])
	if err != nil {
		return err
	}
	if record == nil || !record.Orphaned() {
		return fmt.Errorf("%s has no orphaned vault: see slipway status", args[0])
	}
	server, err := vault.NewCached(dir).Get()
	if err != nil {
		return err
	}
	if err := server.DestroyWorkspace(cmd.Context(), dir, record); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "The secrets of %s are destroyed.\n", args[0])
	return nil
}

func runVaultReset(cmd *cobra.Command, dir state.Dir, _ []string) error {
	lock, err := dir.AcquireRole(state.RoleProvider) // no provider may run meanwhile
	if err != nil {
		return err
	}
	defer lock.Close()
	if external := dir.ExternalVault(); external != nil {
		fmt.Fprintf(cmd.OutOrStdout(), "The server at %s is no longer used.\n", external.URL)
		return os.Remove(dir.VaultFile())
	}
	moved, err := vaultserver.New(dir, cmd.Flag("vault-key-file").Value.String()).Reset(cmd.Context())
	for _, path := range moved {
		fmt.Fprintln(cmd.OutOrStdout(), "kept as", path)
	}
	return err
}
