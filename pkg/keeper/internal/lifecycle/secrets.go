package lifecycle

import (
	"context"
	"log/slog"
	"net/http"
	"sync"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/refreshgate"
)

// HoldOverdueSecrets wraps the transport of one request, so that a read of an overdue Secret waits for its refresh.
func (s *Supervisor) HoldOverdueSecrets(next http.RoundTripper) http.RoundTripper {
	return s.router.overdue.Load().Wrap(next, s.Metadata())
}

// gateOverdueSecrets finds the Secrets whose refresh is overdue, for HoldOverdueSecrets. It has to run at each wake,
// before the slot gets requests.
func (s *session) gateOverdueSecrets(ctx context.Context, store refreshgate.Lister) {
	s.stopGate()
	if secrets := s.cfg.Desired.Load().Secrets; !secrets.Enabled || secrets.ESO == (state.ESO{}) {
		return
	}
	gate, err := refreshgate.Find(ctx, store)
	if err != nil {
		slog.Warn("find overdue Secrets", "error", err)
	}
	if gate == nil {
		return
	}

	s.router.overdue.Store(gate)
	var tasks sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	s.stopGate = func() {
		cancel()
		tasks.Wait()
	}
	tasks.Go(func() {
		_, _ = s.status.secrets.Await(ctx, esoWillNotRun) // it also returns when ctx ends
		gate.ReleaseAll()
	})
	tasks.Go(func() {
		defer cancel()
		gate.Run(ctx, s.router.client.Dynamic)
		s.router.overdue.Store(nil)
	})
}

// esoWillNotRun reports whether waiting for Slipway's External Secrets is pointless. With InstallConflict, the
// tenant's own installation does the refresh, and the gate would hold its reads.
func esoWillNotRun(secrets keeperlink.Secrets) bool {
	switch secrets.Reason {
	case v1alpha1.ReasonDisabled, v1alpha1.ReasonInstallConflict, v1alpha1.ReasonHostError:
		return true
	}
	return false
}
