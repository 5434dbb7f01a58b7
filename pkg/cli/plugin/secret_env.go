package plugin

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
)

// shellExports unsets VAULT_CACERT, which would take precedence over VAULT_CACERT_BYTES.
const shellExports = `export VAULT_ADDR=%s
export VAULT_TLS_SERVER_NAME=%s
export VAULT_CACERT_BYTES=%s
unset VAULT_CACERT
`

func newSecretEnvCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Print the shell variables that point the bao and vault commands at this Vault",
		Long: `Print the shell variables that point the bao and vault commands at this Vault.

The address is first verified to be the operator's. Your token is not printed: set VAULT_TOKEN to
your kcp token yourself.`,
		Example: `  settings=$(kubectl slipway secret env) && eval "$settings" && vault kv get secret/app/db`,
		Args:    command.Args(0, 0),
	}
	r := newRunner(cmd, flags)

	return r.runInWorkspace(func(ctx context.Context, w *workspace) error {
		vault, err := w.Vaults.WaitForDefault(ctx, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		server, err := w.Vaults.VerifiedServer(ctx, vault)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), shellExports, command.Quote(server.Server),
			server.TLSServerName, command.Quote(string(server.CertificateAuthorityData)))
		return err
	})
}
