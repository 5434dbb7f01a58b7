package up

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultserver"
)

const vaultTimeout = 45 * time.Second

// prepareVault finds or installs the vault server. Clusters work without a vault, so it fails only for an operator's
// mistake, or where starting would hide a loss of data. It leaves any other problem in vaultErr.
func (in *instance) prepareVault(ctx context.Context) error {
	if in.ExternalVault || in.dir.ExternalVault() != nil {
		return nil
	}
	server := vaultserver.New(in.dir, in.VaultKeyFile)
	if _, err := server.Component().Find(in.Vault); err != nil {
		return err
	}
	if err := server.CheckStorage(); err != nil {
		return err
	}
	if _, in.vaultErr = server.Find(ctx, in.Vault, in.Progress); in.vaultErr == nil {
		in.vaultErr = server.CheckKey()
	}
	return ctx.Err()
}

// waitForVault waits until the demo workspace's Vault serves. Its error says why the Vault does not.
func (in *instance) waitForVault(ctx context.Context, admin *rest.Config) error {
	if in.vaultErr != nil {
		return in.vaultErr
	}
	demo, err := kube.WorkspaceClient(admin, logicalcluster.NewPath(DemoWorkspace))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, vaultTimeout)
	defer cancel()

	// Check the server first, because the object may still be Ready from the last run.
	server := vault.NewCached(in.dir)
	err = poll(ctx, func() bool {
		client, err := server.Get()
		return err == nil && client.Renew(ctx) == nil && !in.isRestoringSecrets()
	})
	if err == nil {
		_, err = kube.Vaults.On(demo).WaitFor(ctx, v1alpha1.VaultName, func(v *v1alpha1.Vault) (bool, error) {
			return v != nil && meta.IsStatusConditionTrue(v.Status.Conditions, v1alpha1.ConditionReady), nil
		})
	}
	if err != nil {
		return fmt.Errorf("the vault does not serve after %s: see %s, or after an uninstall, "+
			"run kubectl slipway bind in %s", vaultTimeout, in.dir.Path("logs", "provider.log"), DemoWorkspace)
	}
	return nil
}

// isRestoringSecrets reports whether a bound workspace still waits for a backup's secrets.
func (in *instance) isRestoringSecrets() bool {
	names, _ := in.dir.Workspaces().List() // the provider reports what cannot be read
	return slices.ContainsFunc(names, func(name string) bool {
		record, _ := in.dir.Workspaces().Load(name)
		return record != nil && record.Restoring && !record.Unbound
	})
}
