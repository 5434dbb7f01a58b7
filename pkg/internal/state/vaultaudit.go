package state

import (
	"errors"
	"os"
)

// ErrNoVault means that a logical cluster has no Workspace on this host.
var ErrNoVault = errors.New("the workspace has no vault")

// VaultAudit returns the folder with this host's part of a Vault's audit log. It goes with the Workspace.
func (d Dir) VaultAudit(logicalCluster string) string {
	return d.Path("workspaces", logicalCluster+".audit")
}

// EnsureVaultAudit makes that folder, but never without a Workspace, as nothing would remove it.
func (d Dir) EnsureVaultAudit(logicalCluster string) error {
	record, err := d.workspaceFile(logicalCluster)
	if err != nil {
		return err
	}
	if _, err := os.Stat(record); errors.Is(err, os.ErrNotExist) {
		return ErrNoVault
	}
	return os.MkdirAll(d.VaultAudit(logicalCluster), 0o700)
}
