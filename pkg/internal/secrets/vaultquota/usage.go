package vaultquota

import (
	"context"
	"time"

	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
)

// measureInterval is how often a Vault that is being changed is measured again, which corrects its running total.
const measureInterval = time.Hour

// Usage returns a Vault's usage. It first measures the Vault if that is due, which reads every secret's metadata.
func Usage(ctx context.Context, dir state.Dir, server *vault.Client, workspace vault.Workspace) (vault.Usage, error) {
	engine := server.Engine(workspace)
	before, err := engine.ReadTotal(ctx)
	isDue := before.MeasuredAt.IsZero() || (before.Changes > 0 && time.Since(before.MeasuredAt) > measureInterval)
	if err != nil || !isDue {
		return before.Usage, err
	}

	// Writes go on during the first attempt. If there were any, they wait for a second, which has less to read.
	measured, err := engine.Measure(ctx)
	if err != nil {
		return measured, err
	}
	lock, err := proclock.Acquire(ctx, dir.Workspaces().WriteLock(string(workspace)))
	if err != nil {
		return measured, err
	}
	defer lock.Close()
	after, err := engine.ReadTotal(ctx)
	if err == nil && after.Changes != before.Changes {
		measured, err = engine.Measure(ctx)
	}
	if err != nil {
		return measured, err
	}
	return measured, engine.WriteTotal(ctx, vault.UsageTotal{Usage: measured, MeasuredAt: time.Now().UTC()})
}
