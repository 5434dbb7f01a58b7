package plugin

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/uservault"
)

func secretCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use: "secret COMMAND", Aliases: []string{"secrets"}, Short: "Keep secrets in this workspace's Vault",
		Long: "Keep secrets in this workspace's Vault.\n\nIts clusters read them with an ExternalSecret that names the ClusterSecretStore \"workspace\".",
		Args: command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		putCommand(flags), getCommand(flags), listSecretsCommand(flags), versionsCommand(flags),
		deleteSecretCommand(flags), undeleteSecretCommand(flags), destroySecretCommand(flags),
		secretAuditCommand(flags), secretEnvCommand(flags),
	)
	return cmd
}

// vaultUser calls use with the workspace's Vault.
type vaultUser func(use func(context.Context, *uservault.Client) error) error

func newVaultUser(cmd *cobra.Command, flags *genericclioptions.ConfigFlags) vaultUser {
	timeout := timeoutFlag(cmd)
	return func(use func(context.Context, *uservault.Client) error) error {
		ctx, cancel := timeout.bound(cmd.Context())
		defer cancel()
		w, err := enter(flags)
		if err != nil {
			return err
		}
		if w.Config.Impersonate.UserName != "" {
			return errors.New("a Vault goes by your token alone, so --as cannot apply: try kubectl auth can-i read vaults --as NAME")
		}
		if _, err := tokenLogin(w.Config); err != nil {
			return errors.New("your kcp login is not a bearer token, and a Vault takes no other: give --token, such as a service account's")
		}
		vault, err := w.Vault(ctx, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		server, err := w.VaultServer(ctx, vault)
		if err != nil {
			return err
		}
		client, err := uservault.New(w.Config, server)
		if err != nil {
			return err
		}
		err = use(ctx, client)
		if ready := meta.FindStatusCondition(vault.Status.Conditions, v1alpha1.ConditionReady); refusedWith(err, http.StatusServiceUnavailable) && ready.Status != metav1.ConditionTrue {
			return errors.New(ready.Message)
		}
		return err
	}
}

func refusedWith(err error, code int) bool {
	refusal, ok := errors.AsType[uservault.Refusal](err)
	return ok && refusal.Code == code
}

func noSuchSecret(path string) error {
	return fmt.Errorf("there is no secret %q: see kubectl slipway secret list --recursive, also with --deleted", path)
}
