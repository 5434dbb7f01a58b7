// Package keeper is the process that runs one cluster.
//
// A keeper runs kine, and k3s in a sandbox. It terminates TLS on the sockets that the front passes to it, authenticates
// each request, and proxies it to k3s. It keeps serving without the provider, the front or kcp, and its sandboxes never
// outlive it. It exits when its cluster sleeps deeply or has moved to another host.
//
// This package only wires up the parts, which are under internal:
//   - lifecycle starts, rolls, freezes and stops k3s, and publishes the route to the slot that serves.
//   - proxy is the request path. It follows that route, and reports the cluster's activity.
//   - control serves the keeper's socket, on which other processes pass connections and send operations.
//   - resources bounds the memory, the processors and the processes of the keeper and its sandboxes.
package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/files/logfile"
	"slipway.dev/slipway/pkg/internal/network/egress"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/keeper/internal/conntrack"
	"slipway.dev/slipway/pkg/keeper/internal/control"
	"slipway.dev/slipway/pkg/keeper/internal/forwards"
	"slipway.dev/slipway/pkg/keeper/internal/images"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/lifecycle"
	"slipway.dev/slipway/pkg/keeper/internal/metrics"
	"slipway.dev/slipway/pkg/keeper/internal/pause"
	"slipway.dev/slipway/pkg/keeper/internal/proxy"
	"slipway.dev/slipway/pkg/keeper/internal/resources"
	"slipway.dev/slipway/pkg/keeper/internal/tokencheck"
)

// metricsInterval is how often a keeper sends its counts to the provider.
const metricsInterval = 5 * time.Second

// Config names the cluster to run.
type Config struct {
	// StateDir is the host's state folder.
	StateDir string
	// ID is the cluster's id.
	ID string
}

// Run runs a cluster until ctx ends, or the cluster sleeps deeply. It is for the process that the provider or the front
// starts as "slipway keeper", which inherits its lock and its socket from them.
func Run(ctx context.Context, config Config) error {
	host, err := state.At(config.StateDir)
	if err != nil {
		return err
	}
	id, err := state.ParseID(config.ID)
	if err != nil {
		return err
	}
	listener, err := inheritListener()
	if err != nil {
		return fmt.Errorf("a keeper is started by the provider or the front, not by hand: %w", err)
	}
	defer listener.Close()
	lock := proclock.Inherit(keeperlink.LockFD)
	defer lock.Close()
	if err := lock.SetPID(os.Getpid()); err != nil {
		return err
	}

	desired := latest.New[*state.Cluster](nil)
	defer setUpLogging(host, id, desired).Close()
	cluster, err := host.Cluster(id).Load()
	if err != nil {
		return err
	}
	desired.Set(cluster)
	limiter := resources.Confine(desired)
	k := newKeeper(host, desired, lock.File, limiter)
	go limiter.Run(ctx, k.pause)
	keeperlink.Announce(host, id)
	return k.run(ctx, listener)
}

// keeper holds the parts of the process.
type keeper struct {
	dir state.ClusterDir
	// reloadMu makes concurrent reloads apply in the order in which they read the record.
	reloadMu sync.Mutex
	desired  *latest.Value[*state.Cluster]

	k3sLog, esoLog, auditLog *logfile.Log
	// lease is nil for a cluster on SQLite.
	lease      *postgres.FencingLease
	metrics    *metrics.Recorder
	pause      *pause.Switch
	supervisor *lifecycle.Supervisor
	proxy      *proxy.Proxy
	control    *control.Server
}

// newKeeper creates the parts. None of them runs yet.
func newKeeper(
	host state.Dir, desired *latest.Value[*state.Cluster], lock *os.File, limiter *resources.Limiter,
) *keeper {
	cluster := desired.Load()
	dir := host.Cluster(cluster.ID)
	k := &keeper{
		dir:      dir,
		desired:  desired,
		k3sLog:   logfile.New(dir.LogFile("k3s"), logRetention),
		esoLog:   logfile.New(dir.LogFile("external-secrets"), logRetention),
		auditLog: logfile.New(dir.LogFile("audit"), auditRetention(cluster)),
		metrics:  metrics.NewRecorder(host, cluster.ID),
		pause:    pause.NewSwitch(),
	}
	if cluster.OnPostgres() {
		k.lease = postgres.NewFencingLease(dir)
	}
	conns := conntrack.NewTracker()
	forwards := forwards.NewRegistry()
	egress := egress.Proxy{Allow: func() []netip.Prefix { return desired.Load().EgressAllow }}

	k.supervisor = lifecycle.New(&lifecycle.Config{
		Host:     host,
		Dir:      dir,
		Desired:  desired,
		Lease:    k.lease,
		Lock:     lock,
		Egress:   egress,
		Conns:    conns,
		Metrics:  k.metrics,
		Limiter:  limiter,
		Freezer:  resources.Freezer{Limiter: limiter},
		Pause:    k.pause,
		Forwards: forwards,
		K3sLog:   k.k3sLog,
		ESOLog:   k.esoLog,
		AuditLog: k.auditLog,
	})
	k.proxy = proxy.New(&proxy.Config{
		Host:      host,
		Desired:   desired.Load,
		Lifecycle: k.supervisor,
		Activity:  k.supervisor.Activity,
		Lease:     k.lease,
		Conns:     conns,
		Metrics:   k.metrics,
		Forwards:  forwards,
		Images:    &images.Store{Dir: dir.ImagesDir()},
		Tokens:    &tokencheck.Checker{Dial: egress.Dial},
		Logs: map[string]*logfile.Log{
			v1alpha1.AuditLogPath:           k.auditLog,
			v1alpha1.ControlPlaneLogPath:    k.k3sLog,
			v1alpha1.ExternalSecretsLogPath: k.esoLog,
		},
	})
	k.proxy.Configure(cluster)
	k.control = &control.Server{Proxy: k.proxy, Supervisor: k.supervisor, Conns: conns, Reload: k.reload}
	return k
}

// run runs the parts until ctx ends or one of them ends the keeper.
func (k *keeper) run(ctx context.Context, listener *net.UnixListener) error {
	defer k.k3sLog.Close()
	defer k.esoLog.Close()
	defer k.auditLog.Close()
	defer k.metrics.Flush()

	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, exit := context.WithCancel(ctx)
	defer exit()
	tasks.Go(func() { k.control.Serve(ctx, listener) })
	sendMetrics := func(ctx context.Context) { wait.Until(k.metrics.Flush, metricsInterval, ctx.Done()) }
	tasks.Go(func() { k.pause.Run(ctx, sendMetrics) })
	// The audit log expires old entries at each write, but an unused cluster writes none.
	tasks.Go(func() { wait.Until(func() { k.auditLog.Expire(time.Now()) }, time.Hour, ctx.Done()) })

	// The keeper exits as soon as one of these returns.
	var group errgroup.Group
	for _, run := range []func(context.Context) error{k.supervisor.Run, k.proxy.Run, k.waitForFence} {
		group.Go(func() error {
			defer exit()
			return run(ctx)
		})
	}
	return group.Wait()
}

// waitForFence returns when ctx ends, or when the cluster's database has been given to another host.
func (k *keeper) waitForFence(ctx context.Context) error {
	var fenced <-chan struct{}
	if k.lease != nil {
		fenced = k.lease.Fenced()
	}
	select {
	case <-ctx.Done():
	case <-fenced:
		slog.Warn("exiting, because the database no longer accepts this host's login")
	}
	return nil
}

// reload applies the cluster's record. New credentials, revocations and address ranges are in effect when it returns.
func (k *keeper) reload() error {
	k.reloadMu.Lock()
	defer k.reloadMu.Unlock()
	cluster, err := k.dir.Load()
	if err != nil {
		return err
	}
	k.proxy.Configure(cluster)
	k.auditLog.SetRetention(auditRetention(cluster))
	k.desired.Set(cluster)
	return nil
}

func inheritListener() (*net.UnixListener, error) {
	f := os.NewFile(keeperlink.ListenerFD, "socket")
	l, err := net.FileListener(f)
	if err != nil {
		return nil, err
	}
	f.Close()
	unixListener, ok := l.(*net.UnixListener)
	if !ok {
		l.Close()
		return nil, errors.New("the inherited socket is not a unix socket")
	}
	return unixListener, nil
}
