package lifecycle

import (
	"context"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/content"
	"slipway.dev/slipway/pkg/keeper/internal/helm"
)

// esoKindsTimeout is how long a template's content waits for the kinds of External Secrets, which it may not need.
const esoKindsTimeout = time.Minute

// installContent installs the content of the cluster's template, until ctx ends.
func (s *session) installContent(ctx context.Context) {
	installer := content.Installer{
		Desired: s.cfg.Desired,
		Clients: s.router.client,
		Helm:    &helm.Client{Desired: s.cfg.Desired, API: s.router, Egress: s.cfg.Egress, KeepOpen: s.cfg.Lock},
		Begin:   s.beginInstall,
		Report: func(current state.ContentStatus) {
			s.status.update(func(status *keeperlink.Status) { status.Content = current })
		},
	}
	installer.Run(ctx)
}

// beginInstall waits until the cluster is set up, and keeps it awake until end is called. An install does not count as
// use, so that the retries of a broken chart do not keep the cluster from ever sleeping.
func (s *session) beginInstall(ctx context.Context) (end func()) {
	_, _ = s.status.Await(ctx, func(status keeperlink.Status) bool { return status.State == keeperlink.Ready })
	s.installingContent.Store(true)
	allowSleep := s.idle.activity.KeepAwake()
	if s.cfg.Desired.Load().Secrets.ESO != (state.ESO{}) {
		ctx, cancel := context.WithTimeout(ctx, esoKindsTimeout)
		defer cancel()
		_, _ = s.status.secrets.Await(ctx, func(secrets keeperlink.Secrets) bool {
			return secrets.Reason != v1alpha1.ReasonStarting
		})
	}
	return func() {
		s.installingContent.Store(false)
		allowSleep()
	}
}
