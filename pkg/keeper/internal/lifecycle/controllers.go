package lifecycle

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/client-go/discovery"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/keeper/internal/addons"
	"slipway.dev/slipway/pkg/keeper/internal/bridge"
	"slipway.dev/slipway/pkg/keeper/internal/finalizers"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/rolebindings"
)

// startControllers starts the controllers that the keeper itself runs for a whole session, across its slots: the bridge
// to the vault, and those that reconcile the RBAC objects of Slipway's roles and of k3s, and the endpoints of forwarded
// Services. It also sets startAddons.
func (s *session) startControllers(ctx context.Context, tasks *sync.WaitGroup) {
	ctx, s.stopControllers = context.WithCancel(ctx)
	s.launcher.bridge = bridge.New(bridge.Config{
		Dir:      s.cfg.Dir,
		Desired:  s.cfg.Desired,
		Keys:     s.launcher.keys,
		Status:   s.status.secrets,
		API:      s.router,
		Clients:  s.router.client,
		Vault:    vault.NewCached(s.cfg.Host).Get,
		Egress:   s.cfg.Egress,
		Pause:    s.cfg.Pause,
		KeepOpen: s.cfg.Lock,
		Log:      s.cfg.ESOLog,
	})
	tasks.Go(func() {
		if err := s.launcher.bridge.Run(ctx); err != nil {
			slog.Error("the bridge to the vault has stopped", "error", err)
		}
	})
	s.startAddons = sync.OnceFunc(func() {
		tasks.Go(func() { s.runAddons(ctx) })
	})
	tasks.Go(func() { s.installContent(ctx) })
	// Reconcile logs its own failures.
	tasks.Go(func() { s.router.client.Reconcile(ctx, k3s.RBACObjects(), func(error) {}) })
	tasks.Go(func() { s.cfg.Forwards.ReconcileSlices(ctx, s.router.client) })
	s.rolesBound = rolebindings.Start(ctx, s.router.client)
}

func (s *session) runAddons(ctx context.Context) {
	report := func(current keeperlink.Addons) {
		if s.status.Load().Addons != current {
			s.status.update(func(status *keeperlink.Status) { status.Addons = current })
		}
	}
	defer report(keeperlink.Addons{})
	addons.Run(ctx, addons.Config{
		Dir:       s.cfg.Dir,
		Desired:   s.cfg.Desired,
		Clients:   s.router.client,
		Discovery: discovery.NewDiscoveryClientForConfigOrDie(keeperRESTConfig(s.router)),
		Report:    report,
	})
}

// releaseServiceLB removes the finalizers that serviceLB has left in the cluster. It retries until ctx ends.
func releaseServiceLB(ctx context.Context, client managed.Clients) {
	retries := backoff.Backoff{Max: time.Minute}
	for {
		err := finalizers.ReleaseServiceLB(ctx, client)
		if err == nil || ctx.Err() != nil {
			return
		}
		slog.Warn("clean up after serviceLB", "error", err)
		if !backoff.Sleep(ctx, retries.After(0)) {
			return
		}
	}
}
