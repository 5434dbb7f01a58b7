package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/keeper/internal/bridge"
	"slipway.dev/slipway/pkg/keeper/internal/hosterror"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/upstream"
)

// slowStepThreshold is how long a step of a boot may take before it is reported, and stops holding up other boots.
const slowStepThreshold = 30 * time.Second

// process is what the lifecycle needs of a k3s.Slot.
type process interface {
	upstream.Dialer
	collector
	PID() int
	Done() <-chan struct{}
	Err() error
	LastError() string
	Stop()

	AwaitAPI(context.Context) error
	AwaitRestartedAPI(context.Context) error
	AwaitStandby(context.Context) error
	AwaitControllers(context.Context) error
	AwaitDefaults(context.Context) error
	AwaitAllControllers(context.Context) error
	Ping(context.Context) error
	HoldLeaseAttempt(context.Context) (release func())
}

// slot is a running k3s.
type slot struct {
	process
	name string
	// cluster has the settings that the slot was started with.
	cluster   *state.Cluster
	store     *datastore.Store
	upstream  *upstream.Upstream
	startTime time.Time
	// leaderSince is when its controllers started, or zero. settled is true once it is safe to freeze.
	leaderSince time.Time
	settled     bool
	// thawed is true once it has been in light sleep.
	thawed bool
	// releaseBootPermit lets the next cluster on the host start a slot. It may be called more than once.
	releaseBootPermit func()
}

func (s *slot) withLastError(message string) string {
	if last := s.LastError(); last != "" {
		return message + "; k3s's last error is: " + last
	}
	return message
}

// launcher starts and stops the slots of one session. It cannot change the route or the state file, and its methods
// are safe for concurrent use, so a roll can start its slot in the background.
type launcher struct {
	cfg          *Config
	keys         *latest.Value[*state.Keys]
	status       *statusReporter
	startProcess func(k3s.Config) (process, error)

	// bridge is set before the first slot starts.
	bridge *bridge.Bridge
}

// start waits for one of the host's boot permits, and starts k3s. It does not wait for k3s to serve.
func (l *launcher) start(
	ctx context.Context, store *datastore.Store, cluster *state.Cluster, name string, standby bool,
) (*slot, error) {
	// The provider checks this too, but it may have read the served version just before an upgrade changed it.
	from, to := l.status.Load().Served.Version, cluster.Release.Version
	if err := k3s.CheckUpgrade(from, to); err != nil {
		return nil, fmt.Errorf("cannot go from %s to %s: %w", from, to, err)
	}

	release, err := l.acquireBootPermit(ctx, cluster)
	if err != nil {
		return nil, err
	}

	sized := *cluster
	sized.Capacity.MemoryMB = memoryMBFor(cluster, store.Tracker.Usage())
	l.cfg.Limiter.Raise(sized.Capacity.MemoryMB)
	egress := l.cfg.Egress
	egress.Local = l.bridge.LocalRoutes()
	egress.Route = l.cfg.Forwards.Route
	process, err := l.startProcess(k3s.Config{
		Name:     name,
		Cluster:  &sized,
		Keys:     l.keys.Load(),
		Store:    store,
		KeepOpen: l.cfg.Lock,
		Standby:  standby,
		Log:      l.cfg.K3sLog,
		Audit:    l.cfg.AuditLog,
		Egress:   egress.Serve,
		Forward:  l.cfg.Forwards.ServeEndpoints,
	})
	if err != nil {
		release()
		return nil, hosterror.Wrap("start k3s", err)
	}
	slog.Info("started k3s", "slot", name, "version", to, "pid", process.PID())
	l.status.update(func(status *keeperlink.Status) {
		status.SlotPIDs = append(slices.Clone(status.SlotPIDs), process.PID())
	})
	return &slot{
		process:           process,
		name:              name,
		cluster:           cluster,
		store:             store,
		upstream:          upstream.New(process),
		startTime:         time.Now(),
		releaseBootPermit: release,
	}, nil
}

// stop kills a slot. It does not wait for the slot's open requests, and may be called more than once.
func (l *launcher) stop(s *slot) {
	s.upstream.Retire()
	s.Stop()
	s.upstream.Close()
	s.releaseBootPermit()
	l.status.update(func(status *keeperlink.Status) {
		status.SlotPIDs = slices.DeleteFunc(slices.Clone(status.SlotPIDs), func(pid int) bool { return pid == s.PID() })
	})
}

// waitForStep waits for one step of a boot. If the step is slow, it reports slowMessage with k3s's last error.
func (l *launcher) waitForStep(
	ctx context.Context, s *slot, step func(context.Context) error, slowMessage string,
) error {
	firstTry, cancel := context.WithTimeout(ctx, slowStepThreshold)
	defer cancel()
	err := step(firstTry)
	if errors.Is(err, context.DeadlineExceeded) {
		l.status.setState(keeperlink.Starting, s.withLastError(slowMessage))
		err = step(ctx)
	}
	return l.cfg.Limiter.WrapOOMError(err)
}
