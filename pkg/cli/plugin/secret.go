package plugin

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/uservault"
)

func newSecretCommand(flags *configFlags) *cobra.Command {
	return command.Group(&cobra.Command{
		Use:     "secret COMMAND",
		Aliases: []string{"secrets"},
		Short:   "Store and read secrets in this workspace's Vault",
		Long: `Store and read secrets in this workspace's Vault.

A secret is a set of keys and values at a path such as app/db. Each write adds a version. To use a
secret in a cluster, create an ExternalSecret there that names the ClusterSecretStore "workspace".`,
	},
		newSecretAuditCommand(flags),
		newSecretDeleteCommand(flags),
		newSecretDestroyCommand(flags),
		newSecretEnvCommand(flags),
		newSecretGetCommand(flags),
		newSecretListCommand(flags),
		newSecretPutCommand(flags),
		newSecretUndeleteCommand(flags),
		newSecretVersionsCommand(flags),
	)
}

// runWithVault calls use with a client for the workspace's Vault.
func (r *runner) runWithVault(use func(context.Context, *uservault.Client) error) *cobra.Command {
	return r.runInWorkspace(func(ctx context.Context, w *workspace) error {
		if w.Config.Impersonate.UserName != "" {
			return errors.New("--as cannot apply, because a Vault checks only your token: " +
				"try kubectl auth can-i read vaults --as NAME")
		}
		if !hasBearerToken(w.Config) {
			return errors.New("your kcp login is not a bearer token, which a Vault requires: " +
				"give --token, such as a service account's")
		}

		vault, err := w.Vaults.WaitForDefault(ctx, r.cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		server, err := w.Vaults.VerifiedServer(ctx, vault)
		if err != nil {
			return err
		}
		client, err := uservault.New(w.Config, server)
		if err != nil {
			return err
		}

		err = use(ctx, client)
		// The Ready condition explains an outage better than the front's response does.
		ready := meta.FindStatusCondition(vault.Status.Conditions, v1alpha1.ConditionReady)
		if uservault.StatusCode(err) == http.StatusServiceUnavailable && ready.Status != metav1.ConditionTrue {
			return errors.New(ready.Message)
		}
		return err
	})
}

func secretNotFoundError(path string) error {
	return fmt.Errorf("there is no secret %q: see kubectl slipway secret list --recursive, also with --deleted", path)
}

func versionNotFoundError(path string, version int) error {
	return fmt.Errorf("%q has no version %d: see kubectl slipway secret versions", path, version)
}

func invalidVersionError(version int) error {
	return fmt.Errorf("--version %d is not a version: they count from 1", version)
}

// unreadableVersionError returns the error for a version that has been deleted or destroyed.
func unreadableVersionError(path string, version uservault.Version) error {
	advice := "see kubectl slipway secret versions"
	if version.State == uservault.Deleted {
		advice = fmt.Sprintf("to bring it back, run kubectl slipway secret undelete %s --version %d",
			command.Quote(path), version.Number)
	}
	return fmt.Errorf("version %d of %q is %s: %s", version.Number, path, version.State, advice)
}
