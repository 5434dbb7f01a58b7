package plugin

import (
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/pkg/cli/internal/command"
)

func secretEnvCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Print the shell variables that lead bao and vault to this Vault",
		Long: "Print the shell variables that lead bao and vault to this Vault.\n\n" +
			"It first verifies that the address is the operator's. Set VAULT_TOKEN to your kcp token yourself.",
		Example: `  settings=$(kubectl slipway secret env) && eval "$settings" && vault kv get secret/app/db`,
		Args:    command.Args(0, 0),
	}
	timeout := timeoutFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := timeout.bound(cmd.Context())
		defer cancel()
		w, err := enter(flags)
		if err != nil {
			return err
		}
		vault, err := w.Vault(ctx, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		server, err := w.VaultServer(ctx, vault)
		if err != nil {
			return err
		}
		// VAULT_CACERT would win over VAULT_CACERT_BYTES.
		_, err = fmt.Fprintf(cmd.OutOrStdout(),
			"export VAULT_ADDR=%s\nexport VAULT_TLS_SERVER_NAME=%s\nexport VAULT_CACERT_BYTES=%s\nunset VAULT_CACERT\n",
			command.Quote(server.Server), server.TLSServerName, command.Quote(string(server.CertificateAuthorityData)))
		return err
	}
	return cmd
}
