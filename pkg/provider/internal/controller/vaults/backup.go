package vaults

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"slipway.dev/slipway/pkg/internal/secrets/vault"
)

// loadBackup gives the engine the secrets that "slipway restore" has left for it. No cluster has a login before.
func (p *pass) loadBackup(ctx context.Context) error {
	if !p.record.Restoring {
		return nil
	}
	ctx = context.WithoutCancel(ctx) // however many there are
	key, err := p.config.Snapshots.Key()
	if err != nil {
		return err
	}
	file, err := os.Open(p.config.Dir.Workspaces().RestoreFile(p.name.String()))
	if err != nil {
		return err
	}
	defer file.Close()
	if err := p.server.client.EnsureWorkspace(ctx, vault.Workspace(p.name)); err != nil {
		return err
	}
	added, taken, err := p.server.client.Import(ctx, file, key, p.name.String())
	if err != nil {
		return fmt.Errorf("put the backup's secrets in the vault: %w", err)
	}
	slog.Info("restored a vault", "workspace", p.record.Path, "added", added, "alreadyThere", taken)
	p.record.Restoring = false
	return os.Remove(file.Name())
}
