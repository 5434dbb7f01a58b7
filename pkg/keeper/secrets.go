package keeper

import (
	"context"
	"log/slog"
	"sync"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/overdue"
)

// holdOverdueSecrets makes reads of overdue Secrets wait for their refresh. Call it before the first slot opens.
func (k *keeper) holdOverdueSecrets(ctx context.Context, store overdue.Lister, running *sync.WaitGroup) {
	if cluster, _ := k.desired.Get(); !cluster.Secrets.Enabled || cluster.Secrets.ESO == (state.ESO{}) {
		return
	}
	gate, err := overdue.Find(ctx, store)
	if err != nil {
		slog.Warn("look for overdue Secrets", "error", err)
	}
	if gate == nil {
		return
	}
	k.overdue.Store(gate)
	ctx, cancel := context.WithCancel(ctx)
	running.Go(func() {
		_, _ = k.secrets.Await(ctx, esoWillNotRun) // it ends with ctx
		gate.ReleaseAll()
	})
	running.Go(func() {
		defer cancel()
		gate.Run(ctx, k.api.Objects)
		k.overdue.Store(nil)
	})
}

// esoWillNotRun includes InstallConflict: the tenant's ESO then does the refresh, and the gate would hold its reads.
func esoWillNotRun(bridge keeperlink.Secrets) bool {
	switch bridge.Reason {
	case v1alpha1.ReasonDisabled, v1alpha1.ReasonInstallConflict, v1alpha1.ReasonHostError:
		return true
	}
	return false
}
