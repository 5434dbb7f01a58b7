// Package lifecycle starts, rolls and stops a cluster's control plane.
//
// A Supervisor alternates between deep sleep and sessions. A session is one period with a control plane: it boots a
// slot (boot.go), serves from it (serve.go), replaces it in a roll (roll.go), restarts it after a crash (session.go),
// and ends when the cluster goes into deep sleep (idle.go, sleep.go). A light sleep only freezes the session's slot
// (lightsleep.go). The causes of a wake are listed in wake.go.
//
// The goroutine that calls Run owns the state. Only it publishes the route and writes the keeper's files. Other
// packages read what it publishes, and send it requests, through the Supervisor's other methods.
//
// Nothing of a roll is stored but its outcome. A keeper's sandboxes end with it, so the next keeper starts one slot:
// with the newest settings or, if those fail, with the last that served.
package lifecycle

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"time"

	"k8s.io/client-go/metadata"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/egress"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/keeper/internal/activity"
	"slipway.dev/slipway/pkg/keeper/internal/conntrack"
	"slipway.dev/slipway/pkg/keeper/internal/forwards"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/metrics"
	"slipway.dev/slipway/pkg/keeper/internal/pause"
	"slipway.dev/slipway/pkg/keeper/internal/resources"
	"slipway.dev/slipway/pkg/keeper/internal/upstream"
)

// checkInterval is how often the datastore and the apiserver are checked.
const checkInterval = 5 * time.Second

// These errors say why a slot or a session has ended.
var (
	errOutdated      = errors.New("the cluster's settings have changed")
	errSleep         = errors.New("the cluster is going into deep sleep")
	errLightSleep    = errors.New("the cluster is going into light sleep")
	errFreezeSpare   = errors.New("the spare is ready to be frozen")
	errHalted        = errors.New("the cluster is switched off or is moving")
	errFolderRemoved = errors.New("the cluster's folder has been removed")
)

// Config holds the dependencies of a Supervisor.
type Config struct {
	Host state.Dir
	Dir  state.ClusterDir
	// Desired holds the cluster's current record.
	Desired *latest.Value[*state.Cluster]
	// Lease is nil for a cluster on SQLite, which no other host can take over.
	Lease *postgres.FencingLease
	// Lock is the keeper's lock, which every sandbox also holds.
	Lock    *os.File
	Egress  egress.Proxy
	Conns   *conntrack.Tracker
	Metrics *metrics.Recorder
	Limiter *resources.Limiter
	Freezer Freezer
	// Pause is set while the cluster is in light sleep.
	Pause *pause.Switch
	// Forwards leads the apiserver to ports on admins' machines.
	Forwards *forwards.Registry

	K3sLog, ESOLog, AuditLog io.Writer
}

// Supervisor runs one cluster's control plane. Its methods are safe for concurrent use.
type Supervisor struct {
	// Activity is where the proxy reports the requests that keep the cluster awake.
	Activity *activity.Tracker

	cfg    *Config
	keys   *latest.Value[*state.Keys]
	router *router
	status *statusReporter
	state  *stateFile
	wake   *wakePlanner
	sleeps *sleepQueue
	// startProcess is replaced in tests.
	startProcess func(k3s.Config) (process, error)
}

// New returns a Supervisor that continues from the files of the cluster's previous keeper.
func New(cfg *Config) *Supervisor {
	cluster := cfg.Desired.Load()
	// If these two files cannot be read, the first boot reports the error.
	keys, _ := startcheck.Keys(cfg.Dir)
	served, _ := cfg.Dir.Served()
	saved, err := cfg.Dir.KeeperState()
	if err != nil {
		slog.Error("continuing without the previous keeper's state", "error", err)
	}

	s := &Supervisor{
		Activity:     activity.NewTracker(saved.LastUse),
		cfg:          cfg,
		keys:         latest.New(keys),
		router:       newRouter(),
		status:       newStatusReporter(keeperlink.StatusFromFiles(cluster, served, saved)),
		sleeps:       &sleepQueue{requests: make(chan sleepRequest)},
		startProcess: func(config k3s.Config) (process, error) { return k3s.Start(config) },
	}
	s.state = &stateFile{KeeperState: saved, cfg: cfg, activity: s.Activity, status: s.status}
	s.state.measuredBytes.Store(saved.DatabaseBytes)
	s.wake = &wakePlanner{
		cfg:                 cfg,
		router:              s.router,
		state:               s.state,
		lastProviderRequest: s.Activity.LastProviderRequest,
	}
	if !cluster.ShouldRun(saved) {
		s.router.routeStopped(cluster, cluster.Power == v1alpha1.PowerOff)
	}
	return s
}

// Run supervises the cluster until ctx ends, or until the keeper is no longer needed: the cluster is moving, or it is
// stopped and has no client. Call it once.
func (s *Supervisor) Run(ctx context.Context) error {
	defer s.sleeps.answer(errors.New("the keeper has exited"))
	for ctx.Err() == nil && s.waitForWake(ctx) {
		switch err := s.newSession().run(ctx); {
		case ctx.Err() != nil, errors.Is(err, errNoPermit):
		case errors.Is(err, errSleep), errors.Is(err, errHalted):
			s.finishSleep(ctx, errors.Is(err, errHalted))
		default:
			return err
		}
	}
	return nil
}

// Route returns the current route, and a channel that is closed when the route changes.
func (s *Supervisor) Route() (upstream.Route, <-chan struct{}) { return s.router.route.Get() }

// Metadata returns a client that reads objects' metadata as the keeper.
func (s *Supervisor) Metadata() metadata.Interface { return s.router.client.Metadata }

// Datastore measures the open datastore, or the one that was open last. It is nil until the first has been opened.
func (s *Supervisor) Datastore() datastore.Meter {
	if tracker := s.state.tracker.Load(); tracker != nil {
		return tracker
	}
	return nil
}

// Keys returns the cluster's keys. It rereads their file if the last read failed, so that a repaired file works
// without a restart.
func (s *Supervisor) Keys() (*state.Keys, error) {
	if keys := s.keys.Load(); keys != nil {
		return keys, nil
	}
	keys, err := startcheck.Keys(s.cfg.Dir)
	if err == nil {
		s.keys.Set(keys)
	}
	return keys, err
}
