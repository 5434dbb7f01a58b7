package clusters

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/permits"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/trigger"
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
	nudge trigger.Trigger

	// mu is held for each claim, and for each change to a spare.
	mu      sync.Mutex
	pool    []*state.Cluster
	claimed time.Time
}

func (s *spares) changed() { s.nudge.Fire() }

// template returns what a new Cluster with an empty spec would be.
func (s *spares) template() *state.Cluster {
	stable, _ := s.catalog.Load().Channel(v1alpha1.DefaultChannel)
	t := s.shape(state.Cluster{Lifecycle: state.Spare, Datastore: s.config.Datastore, Release: state.Release{Version: stable.Version, Binary: stable.Binary}}, defaultSpec)
	t.Power, t.Secrets = v1alpha1.PowerAuto, state.Secrets{Enabled: true, ESO: s.eso.Load().ESO}
	return &t
}

func fits(spare, wanted *state.Cluster) bool {
	return spare.Revision() == wanted.Revision() && spare.Network == wanted.Network && spare.OnPostgres() == wanted.OnPostgres() &&
		wanted.Secrets.Enabled && wanted.Power != v1alpha1.PowerOff
}

// readiness orders spares by how soon each would serve. It is negative for one that never would.
func (s *spares) readiness(spare *state.Cluster) int {
	if s.records.dir.Cluster(spare.ID).Fenced() {
		return -1
	}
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

func (s *spares) has(wanted *state.Cluster) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.pool, func(spare *state.Cluster) bool { return fits(spare, wanted) })
}

// claim takes the readiest spare that fits out of the pool.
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

// unclaim puts a spare back into the pool, if the write that was to give it to a tenant has not happened.
func (s *spares) unclaim(key kcpwatch.Key, id state.ID) {
	spare, err := s.records.dir.Cluster(id).Load()
	if err != nil || spare.Lifecycle != state.Spare {
		return
	}
	s.records.forget(key, id)
	s.records.note(spare)
	s.add(spare)
	s.changed()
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

// plan returns the pool's next action, if any, and how long to wait after it. A spare that the action changes is taken out
// of the pool first. The caller holds the lock.
func (s *spares) plan() (act func(context.Context) error, wait time.Duration) {
	template, host := s.template(), s.eso.Load()
	if host.Binary == "" && host.Reason == "" {
		return nil, 0 // it is not known yet which kinds a spare needs
	}
	var awake, asleep []*state.Cluster
	for i, spare := range s.pool {
		status := cmp.Or(s.keepers.follow(spare), &keeperlink.Status{})
		if broken := s.readiness(spare) < 0; broken || i >= s.config.Spares+s.config.SleepingSpares || !fits(spare, template) ||
			spare.Secrets.ESO != template.Secrets.ESO || spare.Capacity != template.Capacity || spare.CertificateLifetime != template.CertificateLifetime {
			s.pool = slices.Delete(s.pool, i, i+1)
			if broken {
				slog.Warn("giving up on a spare", "id", spare.ID, "state", status.State, "message", status.Message)
				wait = maxRetryPause
			}
			return func(ctx context.Context) error { return s.discard(ctx, spare) }, wait
		}
		switch {
		case status.State == keeperlink.Asleep:
			asleep = append(asleep, spare)
		case status.State == keeperlink.Ready && (host.Binary == "" || status.Secrets.Reason != v1alpha1.ReasonStarting):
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
	return func(ctx context.Context) error { return s.create(ctx, template) }, 0
}

func (s *spares) add(spare *state.Cluster) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pool = append(s.pool, spare)
	s.keepers.follow(spare)
}

func (s *spares) create(ctx context.Context, spare *state.Cluster) error {
	spare.ID = state.NewID()
	if err := s.records.create(ctx, spare); err != nil {
		return err
	}
	s.add(spare)
	return nil
}

// putToSleep takes the spare out of the pool until it sleeps, so that no tenant claims one that is being stopped.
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

// discard removes a spare. One whose database cannot be dropped yet goes back into the pool.
func (s *spares) discard(ctx context.Context, spare *state.Cluster) error {
	lock, err := s.keepers.halt(ctx, spare.ID)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()
	if err := s.dropDatabase(ctx, spare); err != nil {
		s.add(spare)
		return err
	}
	return s.records.remove(&state.Cluster{ID: spare.ID})
}
