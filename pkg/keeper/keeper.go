// Package keeper is the process that runs one cluster.
//
// It runs kine, and k3s in a sandbox. It ends the TLS of the sockets that the front passes to it,
// checks each request's credential, and proxies the request to k3s. It needs neither the provider,
// the front nor kcp to go on, and its sandboxes never outlive it.
package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"
	"gopkg.in/natefinch/lumberjack.v2"

	"slipway.dev/slipway/pkg/internal/connlistener"
	"slipway.dev/slipway/pkg/internal/datastore"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/proclock"
	"slipway.dev/slipway/pkg/internal/state"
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
	desired   *latest[*state.Cluster]
	keys      *latest[*state.Keys]
	status    *latest[keeperlink.Status]
	route     *latest[route]

	credentials credentials
	direct      *connlistener.Listener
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
	log, k3sLog := rotatingLog(k.dir.Log("keeper")), rotatingLog(k.dir.Log("k3s"))
	defer log.Close()
	defer k3sLog.Close()
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)).With("id", id))
	datastore.LogTo(log)
	if err := k.reload(); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return k.serveControl(ctx, control) })
	group.Go(func() error { return k.serveDirect(ctx) })
	group.Go(func() error { return newSupervisor(k, k3sLog, lock.File).run(ctx) })
	return group.Wait()
}

func newKeeper(dir state.ClusterDir) *keeper {
	served, _ := dir.Served() // the supervisor reports a file that cannot be read
	return &keeper{
		dir:     dir,
		desired: newLatest[*state.Cluster](nil),
		keys:    newLatest[*state.Keys](nil),
		status:  newLatest(keeperlink.Status{State: keeperlink.Starting, Served: served.Version}),
		route:   newLatest(route{}),
		direct:  connlistener.New(),
	}
}

// reload applies the cluster's file. Credentials count, or no longer do, before it returns.
func (k *keeper) reload() error {
	k.reloading.Lock()
	defer k.reloading.Unlock()
	cluster, err := k.dir.Load()
	if err != nil {
		return err
	}
	k.credentials.replace(cluster.Credentials)
	k.desired.set(cluster)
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

func rotatingLog(path string) io.WriteCloser {
	return bestEffort{&lumberjack.Logger{Filename: path, MaxSize: 5, MaxBackups: 2}}
}

// bestEffort drops what it cannot write: a failed write to its log would end k3s with SIGPIPE.
type bestEffort struct{ io.WriteCloser }

func (b bestEffort) Write(p []byte) (int, error) {
	_, _ = b.WriteCloser.Write(p)
	return len(p), nil
}
