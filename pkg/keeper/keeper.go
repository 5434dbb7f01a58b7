// Package keeper is the process that runs one cluster.
//
// It runs kine, and k3s in a sandbox. It ends the TLS of the sockets that the front passes to it,
// checks each request's credential, and proxies the request to k3s. It does the same for the
// requests that the front vouches for. It needs neither the provider,
// the front nor kcp to go on, and its sandboxes never outlive it.
package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"slipway.dev/slipway/pkg/internal/connlistener"
	"slipway.dev/slipway/pkg/internal/datastore"
	"slipway.dev/slipway/pkg/internal/egress"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/logfile"
	"slipway.dev/slipway/pkg/internal/proclock"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/vault"
	"slipway.dev/slipway/pkg/keeper/internal/bridge"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

// Config names the cluster to run.
type Config struct {
	// StateDir is the host's state folder.
	StateDir string
	// ID is the cluster's id.
	ID string
}

type keeper struct {
	dir state.ClusterDir

	reloading sync.Mutex
	desired   *latest.Value[*state.Cluster]
	keys      *latest.Value[*state.Keys]
	status    *latest.Value[keeperlink.Status]
	route     *latest.Value[route]
	// own is where Slipway's own requests go. It is set before a new cluster takes its users'.
	own    *latest.Value[*upstream]
	bridge *bridge.Bridge

	credentials           credentials
	gate                  gate
	direct, vouched       *connlistener.Listener
	k3sLog, esoLog, audit *logfile.Log
}

// Run runs a cluster until ctx ends. It is for the process that the provider or the front starts
// as "slipway keeper", which inherits its lock and its socket from them.
func Run(ctx context.Context, config Config) error {
	host, err := state.At(config.StateDir)
	if err != nil {
		return err
	}
	id, err := state.ParseID(config.ID)
	if err != nil {
		return err
	}
	control, err := inheritListener()
	if err != nil {
		return fmt.Errorf("a keeper is started by the provider or the front, not by hand: %w", err)
	}
	defer control.Close()
	lock := proclock.Inherit(keeperlink.LockFD)
	defer lock.Close()
	if err := lock.SetPID(os.Getpid()); err != nil {
		return err
	}

	k := newKeeper(host.Cluster(id))
	log := logfile.New(k.dir.Log("keeper"), logRetention)
	defer log.Close()
	defer k.k3sLog.Close()
	defer k.esoLog.Close()
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)).With("id", id))
	klog.SetSlogLogger(slog.Default())
	datastore.LogTo(log)
	if err := k.reload(); err != nil {
		return err
	}
	defer k.audit.Close()

	k.bridge = bridge.New(bridge.Config{
		Dir: k.dir, Desired: k.desired, Keys: k.keys, API: ownTransport{k.own}, Vault: vault.Follow(host).Get,
		Egress: egress.Proxy{Allow: k.egressAllow}, Hold: lock.File, Log: k.esoLog,
	})

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return k.bridge.Run(ctx) })
	group.Go(func() error { return k.serveControl(ctx, control) })
	group.Go(func() error { return k.serveDirect(ctx) })
	group.Go(func() error { return newSupervisor(k, lock.File).run(ctx) })
	group.Go(func() error { return k.serveVouched(ctx) })
	group.Go(func() error { return k.expireAudit(ctx) })
	return group.Wait()
}

func newKeeper(dir state.ClusterDir) *keeper {
	served, _ := dir.Served() // the supervisor reports a file that cannot be read
	return &keeper{
		dir:     dir,
		desired: latest.New[*state.Cluster](nil),
		keys:    latest.New[*state.Keys](nil),
		status:  latest.New(keeperlink.Status{State: keeperlink.Starting, Served: served}),
		route:   latest.New(route{}),
		own:     latest.New[*upstream](nil),
		esoLog:  logfile.New(dir.Log("external-secrets"), logRetention),
		direct:  connlistener.New(),
		vouched: connlistener.New(),
		k3sLog:  logfile.New(dir.Log("k3s"), logRetention),
	}
}

// reload applies the cluster's file. Credentials and addresses count, or no longer do, before it returns.
func (k *keeper) reload() error {
	k.reloading.Lock()
	defer k.reloading.Unlock()
	cluster, err := k.dir.Load()
	if err != nil {
		return err
	}
	k.credentials.replace(slices.Concat(cluster.Credentials, cluster.Issued))
	k.gate.configure(cluster.AdminAccess, cluster.Limits)
	retention := logfile.Retention{
		MaxSizeMB: int(cluster.Audit.MaxSizeMB), MaxBackups: int(cluster.Audit.MaxBackups), MaxAgeDays: int(cluster.Audit.MaxAgeDays),
	}
	// Not before the first reload: with other bounds than the cluster's, it would remove files.
	if k.audit == nil {
		k.audit = logfile.New(k.dir.Log("audit"), retention)
	}
	k.audit.SetRetention(retention)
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
