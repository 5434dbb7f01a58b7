package keeper

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/keeper/internal/addons"
	"slipway.dev/slipway/pkg/keeper/internal/bridge"
	"slipway.dev/slipway/pkg/keeper/internal/finalizers"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/roles"
)

// startHelpers starts what outlasts a slot: the bridge to the vault, and the keeping of the roles and of k3s's rights.
// It prepares that of the add-ons.
func (w *waking) startHelpers(ctx context.Context, running *sync.WaitGroup) (err error) {
	ctx, w.stopHelpers = context.WithCancel(ctx)
	own := ownTransport{w.own}
	w.bridge = bridge.New(bridge.Config{
		Dir: w.dir, Desired: w.desired, Keys: w.keys, Status: w.secrets, API: own, AsKeeper: asKeeper(own), Vault: vault.Follow(w.host).Get,
		Egress: w.egress(), Hold: w.lock, Confine: w.memory.confine, Log: w.esoLog,
	})
	running.Go(func() {
		if err := w.bridge.Run(ctx); err != nil {
			slog.Error("the bridge to the vault has ended", "error", err)
		}
	})
	w.startAddons = sync.OnceFunc(func() {
		running.Go(func() {
			report := func(now keeperlink.Addons) {
				if status, _ := w.status.Get(); status.Addons != now {
					w.change(func(status *keeperlink.Status) { status.Addons = now })
				}
			}
			defer report(keeperlink.Addons{})
			if err := addons.Run(ctx, addons.Config{Dir: w.dir, Desired: w.desired, AsKeeper: asKeeper(own), Report: report}); err != nil {
				slog.Error("the add-ons are no longer kept", "error", err)
			}
		})
	})
	cluster, err := managed.Connect(asKeeper(own))
	if err != nil {
		return err
	}
	running.Go(func() { cluster.Keep(ctx, k3s.Rights(), func(error) {}) }) // it logs what fails
	w.bound, err = roles.Keep(ctx, asKeeper(own))
	return err
}

// releaseServiceLB returns when nothing that serviceLB has left in the cluster holds up a deletion, or when ctx ends.
func releaseServiceLB(ctx context.Context, cluster managed.Cluster) {
	for pauses := (backoff.Backoff{Max: time.Minute}); ; {
		err := finalizers.ReleaseServiceLB(ctx, cluster)
		if err == nil || ctx.Err() != nil {
			return
		}
		slog.Warn("clean up after serviceLB", "error", err)
		select {
		case <-ctx.Done():
			return
		case <-time.After(pauses.After(0)):
		}
	}
}
