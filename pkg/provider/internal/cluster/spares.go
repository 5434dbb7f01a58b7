package cluster

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/permits"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// refillPause keeps a refill from slowing the first steps of the tenant who caused it.
	refillPause = 3 * time.Second
	// Others' boots and permits are not announced, so a pool that waits for them looks this often.
	sparePoll    = time.Second
	spareTimeout = 30 * time.Second
)

// defaultSpec is a Cluster's spec as kcp fills in an empty one.
var defaultSpec = v1alpha1.ClusterSpec{Networking: v1alpha1.Networking{PodCIDR: "10.42.0.0/16", ServiceCIDR: "10.43.0.0/16", DNSDomain: "cluster.local"}}

// spares keeps clusters booted ahead. One becomes a tenant's by a single write of its file, and nothing
// ever turns a tenant's cluster into a spare.
type spares struct {
	*Controller
	nudge chan struct{}

	// mu is held for each claim, and for each change to a spare.
	mu      sync.Mutex
	pool    []*state.Cluster
	claimed time.Time
}

func (s *spares) changed() {
	select {
	case s.nudge <- struct{}{}:
	default:
	}
}

// template returns what a new Cluster with an empty spec would be.
func (s *spares) template() *state.Cluster {
	stable, _ := s.catalog.Load().Channel(v1alpha1.DefaultChannel)
	t := s.shape(state.Cluster{Lifecycle: state.Spare, Release: state.Release{Version: stable.Version, Binary: stable.Binary}}, defaultSpec)
	t.Power, t.Secrets = v1alpha1.PowerAuto, state.Secrets{Enabled: true, ESO: s.eso.Load().ESO}
	return &t
}

func fits(spare, wanted *state.Cluster) bool {
	return spare.Revision() == wanted.Revision() && spare.Network == wanted.Network && wanted.Secrets.Enabled && wanted.Power != v1alpha1.PowerOff
}

// readiness orders spares by how soon each would serve. It is negative for one that never would.
func (s *spares) readiness(spare *state.Cluster) int {
	switch status := s.keepers.follow(spare); {
	case status == nil:
		return 0
	case status.State == keeperlink.Ready:
		return 3
	case status.State == keeperlink.Waking:
		return 2
	case status.State == keeperlink.Asleep:
		return 1
	case status.State == keeperlink.Starting:
		return 0
	}
	return -1
}

// claim takes the readiest spare that fits out of the pool, for good.
func (s *spares) claim(wanted *state.Cluster) (id state.ID, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	best, most := -1, -1
	for i, spare := range s.pool {
		if readiness := s.readiness(spare); fits(spare, wanted) && readiness > most {
			best, most = i, readiness
		}
	}
	if best < 0 {
		return "", false
	}
	id = s.pool[best].ID
	s.pool, s.claimed = slices.Delete(s.pool, best, best+1), time.Now()
	s.keepers.unfollow(id)
	s.changed()
	return id, true
}

func (s *spares) run(ctx context.Context) {
	for {
		wait, err := s.step(ctx)
		if err != nil && ctx.Err() == nil {
			slog.Error("keep the spares", "error", err)
			wait = maxRetryPause
		}
		var again <-chan time.Time
		nudged := s.nudge
		if wait > 0 {
			again, nudged = time.After(wait), nil
		}
		select {
		case <-ctx.Done():
			return
		case <-nudged:
		case <-again:
		}
	}
}

// step does one thing for the pool. Without a time to wait, the next step follows a change.
func (s *spares) step(ctx context.Context) (wait time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, spareTimeout)
	defer cancel()
	s.mu.Lock()
	act, wait := s.plan()
	s.mu.Unlock()
	if act == nil {
		return wait, nil
	}
	defer s.changed()
	return wait, act(ctx)
}

// plan takes out of the pool any spare that its action is about to change.
func (s *spares) plan() (act func(context.Context) error, wait time.Duration) {
	template, host := s.template(), s.eso.Load()
	if host.Binary == "" && host.Reason == "" {
		return nil, 0 // it is not known yet which kinds a spare needs
	}
	var awake, asleep []*state.Cluster
	for i, spare := range s.pool {
		status := s.keepers.follow(spare)
		if broken := s.readiness(spare) < 0; broken || i >= s.config.Spares+s.config.SleepingSpares || !fits(spare, template) ||
			spare.Secrets.ESO != template.Secrets.ESO || spare.Capacity != template.Capacity || spare.CertificateLifetime != template.CertificateLifetime {
			if s.pool = slices.Delete(s.pool, i, i+1); broken {
				slog.Warn("giving up on a spare", "id", spare.ID, "state", status.State, "message", status.Message)
				wait = maxRetryPause
			}
			return func(ctx context.Context) error { return s.discard(ctx, spare.ID) }, wait
		}
		switch {
		case status != nil && status.State == keeperlink.Asleep:
			asleep = append(asleep, spare)
		case status != nil && status.State == keeperlink.Ready && (host.Binary == "" || status.Secrets.Reason != v1alpha1.ReasonStarting):
			awake = append(awake, spare)
		default:
			return nil, 0 // one at a time
		}
	}
	dir := s.records.dir
	switch full := len(s.pool) == s.config.Spares+s.config.SleepingSpares; {
	case len(awake) > s.config.Spares:
		return s.putToSleep(awake[len(awake)-1]), 0
	case full && len(awake) == s.config.Spares:
		return nil, 0
	case time.Since(s.claimed) < refillPause, len(permits.Boots(dir, template.Capacity).Holders()) > 0,
		len(permits.Awake(dir, template.Capacity).Holders()) >= template.Capacity.Awake:
		return nil, sparePoll
	case len(awake) < s.config.Spares && len(asleep) > 0:
		return func(ctx context.Context) error { return s.keepers.Wake(ctx, asleep[0].ID) }, sparePoll
	}
	return func(context.Context) error { return s.create(template) }, 0
}

func (s *spares) add(spare *state.Cluster) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pool = append(s.pool, spare)
	s.keepers.follow(spare)
}

func (s *spares) create(spare *state.Cluster) error {
	spare.ID = state.NewID()
	if err := s.records.create(spare); err != nil {
		return err
	}
	s.add(spare)
	return nil
}

// putToSleep has the spare out of the pool meanwhile, so that no tenant's cluster is stopped.
func (s *spares) putToSleep(spare *state.Cluster) func(context.Context) error {
	s.pool = slices.DeleteFunc(s.pool, func(other *state.Cluster) bool { return other == spare })
	return func(ctx context.Context) error {
		defer s.add(spare)
		if err := s.keepers.Sleep(ctx, spare.ID, keeperlink.OpSleep); err != nil {
			return err
		}
		s.keepers.unfollow(spare.ID)
		_ = s.keepers.Watch(ctx, spare.ID, false, func(keeperlink.Status) {}) // it ends with the keeper
		return nil
	}
}

func (s *spares) discard(ctx context.Context, id state.ID) error {
	s.keepers.unfollow(id)
	lock, err := s.keepers.Stop(ctx, id)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()
	return s.records.remove(&state.Cluster{ID: id})
}
