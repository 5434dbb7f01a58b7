package up

import (
	"context"
	"errors"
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

const vaultPatience = 45 * time.Second

// prepareVault fails only for a mistake of the operator's, or where going on would hide a loss.
// Clusters work without a vault.
func (in *instance) prepareVault(ctx context.Context) error {
	if in.ExternalVault || in.dir.ExternalVault() != nil {
		return nil
	}
	server := vaultserver.At(in.dir, in.VaultKeyFile)
	if _, err := server.Component().Find(in.Vault); err != nil {
		return err
	}
	if err := server.CheckStorage(); err != nil {
		return err
	}
	if _, in.noVault = server.Find(ctx, in.Vault, in.Progress); in.noVault == nil {
		in.noVault = server.CheckKey()
	}
	return ctx.Err()
}

// awaitVault returns when the demo workspace's Vault serves, or has said why it does not.
func (in *instance) awaitVault(ctx context.Context, admin *rest.Config) {
	err := in.noVault
	if err == nil {
		err = in.vaultServes(ctx, admin)
	}
	if err != nil && ctx.Err() == nil {
		fmt.Fprintf(in.Progress, "warning: clusters will work, but secrets will not: %v\n", err)
	}
}

func (in *instance) vaultServes(ctx context.Context, admin *rest.Config) error {
	ctx, cancel := context.WithTimeout(ctx, vaultPatience)
	defer cancel()
	// The server first: the object may be Ready from the last run.
	server := vault.Follow(in.dir)
	err := await(ctx, func() bool {
		client, err := server.Get()
		return err == nil && client.Renew(ctx) == nil && !in.restoresSecrets()
	})
	demo, enterErr := kube.WorkspaceClient(admin, logicalcluster.NewPath(demoWorkspace))
	if err = errors.Join(err, enterErr); err == nil {
		_, err = kube.Vaults.On(demo).Until(ctx, v1alpha1.VaultName, func(v *v1alpha1.Vault) (bool, error) {
			return v != nil && meta.IsStatusConditionTrue(v.Status.Conditions, v1alpha1.ConditionReady), nil
		})
	}
	if err != nil {
		return fmt.Errorf("the vault does not serve after %s: see %s, or after an uninstall, run kubectl slipway bind in %s",
			vaultPatience, in.dir.Path("logs", "provider.log"), demoWorkspace)
	}
	return nil
}

// restoresSecrets reports whether a bound workspace still waits for a backup's secrets.
func (in *instance) restoresSecrets() bool {
	names, _ := in.dir.Workspaces().List() // the provider reports what cannot be read
	return slices.ContainsFunc(names, func(name string) bool {
		record, _ := in.dir.Workspaces().Load(name)
		return record != nil && record.Restoring && !record.Unbound
	})
}
