package bridge

import (
	"context"
	"log/slog"
	"time"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/keeper/internal/finalizers"
)

// controllerBinding gives Slipway's ESO its rights. It is removed last when the bridge is switched off, so a cluster
// that has it may still have that ESO's finalizers.
var controllerBinding = kube.ClusterRoleBindings.Object("", eso.User, nil)

func (b *Bridge) finalizers() finalizers.ESO {
	return finalizers.ESO{Cluster: b.cluster, Log: slog.New(slog.NewJSONHandler(b.config.Log, nil))}
}

// removeController takes away what only Slipway's ESO could use, or could finish.
func (b *Bridge) removeController(ctx context.Context) error {
	for _, object := range []kube.Object{eso.Registration, eso.Store} {
		if err := b.cluster.Remove(ctx, object); err != nil {
			return err
		}
	}
	if _, ours, err := b.cluster.Owns(ctx, controllerBinding); !ours {
		return err
	}
	if err := b.finalizers().ReleaseAll(ctx); err != nil {
		return err
	}
	return b.cluster.Remove(ctx, controllerBinding)
}

// releaseStuck looks for PushSecrets that ESO cannot finalize, whenever one of them, a store or the cluster's access
// has changed. It returns when ctx ends.
func (s *session) releaseStuck(ctx context.Context) {
	releaser := s.finalizers()
	for {
		cluster, reconfigured := s.config.Desired.Get()
		var retry <-chan time.Time
		if err := releaser.UnblockDeletedPushSecrets(ctx, cluster.Secrets); err != nil && ctx.Err() == nil {
			slog.Warn("release PushSecrets", "error", err)
			retry = time.After(retryInterval)
		}
		select {
		case <-ctx.Done():
			return
		case <-reconfigured:
		case <-s.mayBeStuck:
		case <-retry:
		}
	}
}

// noteChange triggers releaseStuck when a PushSecret changes or a store is deleted.
func (s *session) noteChange(crd eso.CRD, gone bool) {
	isStore := crd.Resource == eso.Stores || crd.Resource == eso.ClusterStores
	if (crd.Resource == eso.PushSecrets && !gone) || (isStore && gone) {
		select {
		case s.mayBeStuck <- struct{}{}:
		default:
		}
	}
}
