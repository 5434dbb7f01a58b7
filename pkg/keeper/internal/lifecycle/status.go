package lifecycle

import (
	"context"
	"sync"
	"sync/atomic"

	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/keeper/internal/bridge"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

// statusReporter publishes the keeper's status. It is safe for concurrent use. Change the status only through update.
type statusReporter struct {
	*latest.Value[keeperlink.Status]
	// secrets is the part of the status that the bridge to the vault sets.
	secrets *latest.Value[keeperlink.Secrets]

	// sleptAsSpare is true if the cluster was a spare when this keeper last put it to sleep.
	sleptAsSpare atomic.Bool

	updateMu sync.Mutex
}

func newStatusReporter(initial keeperlink.Status) *statusReporter {
	return &statusReporter{Value: latest.New(initial), secrets: latest.New(bridge.Starting)}
}

// update applies edit to a copy of the status. Readers share the slices, so edit must not modify those in place.
func (r *statusReporter) update(edit func(*keeperlink.Status)) {
	r.updateMu.Lock()
	defer r.updateMu.Unlock()
	status := r.Load()
	edit(&status)
	r.Set(status)
}

func (r *statusReporter) setState(state keeperlink.State, message string) {
	r.update(func(status *keeperlink.Status) { status.State, status.Message = state, message })
}

func (r *statusReporter) setFault(fault keeperlink.Fault) {
	r.update(func(status *keeperlink.Status) { status.Fault = fault })
}

// setRollStep describes the current step of a roll. An empty step means that there is no roll.
func (r *statusReporter) setRollStep(step string) {
	r.update(func(status *keeperlink.Status) { status.Roll = step })
}

// replaceStartMessage sets the message of a cluster that is starting or waking to next, if it equals previous.
func (r *statusReporter) replaceStartMessage(previous, next string) {
	r.update(func(status *keeperlink.Status) {
		if status.Message == previous && (status.State == keeperlink.Starting || status.State == keeperlink.Waking) {
			status.Message = next
		}
	})
}

// WatchStatus calls send with the status now and after each change, until send fails or ctx ends.
func (s *Supervisor) WatchStatus(ctx context.Context, send func(keeperlink.Status) error) {
	for {
		status, changed := s.status.Get()
		secrets, secretsChanged := s.status.secrets.Get()
		status.Secrets = secrets
		if status.State == keeperlink.Asleep && s.status.sleptAsSpare.Load() && !s.cfg.Desired.Load().IsSpare() {
			status.State = keeperlink.Starting // it has been claimed, and may not get a permit
		}
		status.IdleSince = s.Activity.IdleSince()
		status.DatabaseBytes = s.state.measuredBytes.Load()
		status.CertificatesExpire = s.router.route.Load().CertificatesExpire
		if send(status) != nil {
			return
		}
		select {
		case <-changed:
		case <-secretsChanged:
		case <-ctx.Done():
			return
		}
	}
}
