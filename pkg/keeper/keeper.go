// Package keeper is the process that runs one cluster.
//
// It runs kine, and k3s in a sandbox. It ends the TLS of the sockets that the front passes to it,
// checks each request's credential, and proxies the request to k3s. It does the same for the
// requests that the front vouches for. It needs neither the provider,
// the front nor kcp to go on, and its sandboxes never outlive it. It exits when its cluster sleeps,
// or has gone to another host.
package keeper

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"slipway.dev/slipway/pkg/internal/files/logfile"
	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/network/egress"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/keeper/internal/bridge"
	"slipway.dev/slipway/pkg/keeper/internal/images"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/overdue"
	"slipway.dev/slipway/pkg/keeper/internal/tokens"
)

// Config names the cluster to run.
type Config struct {
	// StateDir is the host's state folder.
	StateDir string
	// ID is the cluster's id.
	ID string
}

type keeper struct {
	host state.Dir
	dir  state.ClusterDir

	reloading sync.Mutex
	desired   *latest.Value[*state.Cluster]
	keys      *latest.Value[*state.Keys]
	status    *latest.Value[keeperlink.Status]
	secrets   *latest.Value[keeperlink.Secrets]
	route     *latest.Value[route]
	// own is where Slipway's own requests go. It is set before a new cluster takes its users'.
	own *latest.Value[*upstream]
	// api sends them there.
	api managed.Cluster
	// overdue is nil unless Secrets that were overdue at the start have yet to be refreshed.
	overdue atomic.Pointer[overdue.Gate]

	use use
	// asked is the time of the provider's last request.
	asked atomic.Pointer[time.Time]
	// scaledRevision is the datastore revision up to which the scaler has seen the pods, or zero.
	scaledRevision atomic.Int64
	// sleepable is since when the cluster could be put to sleep, if nobody used it. It is nil while it cannot.
	sleepable     atomic.Pointer[time.Time]
	sleepRequests chan sleepRequest
	// leaving ends when the keeper has been asked to make way for another.
	leaving      context.Context
	beginLeaving func()

	// tenure is nil for a cluster on SQLite, which no other host can take.
	tenure   *postgres.FencingLease
	overSize atomic.Bool
	// databaseBytes stays zero on SQLite, whose files anyone can measure.
	databaseBytes atomic.Int64
	tally         tally

	credentials            credentials
	tokens                 tokens.Checker
	serving, servingNodes  pki.Renewing
	gate, nodeGate         gate
	images                 images.Store
	visitors               *visitors
	direct, vouched, nodes *connlistener.Listener
	k3sLog, esoLog, audit  *logfile.Log
}

// Run runs a cluster until ctx ends, or the cluster sleeps. It is for the process that the provider or the front starts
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

	k := newKeeper(host, id)
	log := logfile.New(k.dir.LogFile("keeper"), logRetention)
	defer log.Close()
	defer k.k3sLog.Close()
	defer k.esoLog.Close()
	k.logTo(log, id)
	if err := k.reload(); err != nil {
		return err
	}
	defer k.audit.Close()

	if cluster, _ := k.desired.Get(); cluster.OnPostgres() {
		k.tenure = postgres.NewFencingLease(k.dir)
	}
	s := newSupervisor(k, lock.File)
	keeperlink.Announce(host, id)
	defer k.tally.report(host, id)

	ctx, leave := context.WithCancel(ctx)
	defer leave()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { k.serveControl(ctx, control); return nil })
	group.Go(func() error { return k.visitors.serve(ctx, k.direct, k.directServer) })
	group.Go(func() error { return k.visitors.serve(ctx, k.vouched, k.vouchedServer) })
	group.Go(func() error { return k.visitors.serve(ctx, k.nodes, k.nodeServer) })
	group.Go(func() error { return k.expireAudit(ctx) })
	group.Go(func() error { k.tally.keepReporting(ctx, host, id); return nil })
	group.Go(func() error { defer leave(); k.awaitFence(ctx); return nil })
	group.Go(func() error { defer leave(); k.awaitLeave(ctx); return nil })
	group.Go(func() error { defer leave(); return s.run(ctx) })
	return group.Wait()
}

func newKeeper(host state.Dir, id state.ID) *keeper {
	dir := host.Cluster(id)
	keys, _ := startcheck.Keys(dir) // the supervisor reports a file that cannot be read
	k := &keeper{
		host: host, dir: dir,
		desired: latest.New[*state.Cluster](nil), keys: latest.New(keys),
		status: latest.New(keeperlink.Status{}), secrets: latest.New(bridge.Starting),
		route: latest.New(route{}), own: latest.New[*upstream](nil),
		sleepRequests: make(chan sleepRequest), visitors: newVisitors(),
		direct: connlistener.New(), vouched: connlistener.New(), nodes: connlistener.New(),
		gate: gate{field: "adminAccess"}, nodeGate: gate{field: "nodeAccess"}, images: images.Store{Dir: dir.ImagesDir()},
		k3sLog: logfile.New(dir.LogFile("k3s"), logRetention), esoLog: logfile.New(dir.LogFile("external-secrets"), logRetention),
	}
	k.leaving, k.beginLeaving = context.WithCancel(context.Background())
	own := asKeeper(ownTransport{k.own})
	k.api = managed.Cluster{Objects: dynamic.NewForConfigOrDie(own), Names: metadata.NewForConfigOrDie(own)}
	k.tokens.Dial = k.egress().Dial
	return k
}

// loadKeys rereads the key file if the last read failed, so that a mended file works without a restart.
func (k *keeper) loadKeys() (*state.Keys, error) {
	if keys, _ := k.keys.Get(); keys != nil {
		return keys, nil
	}
	keys, err := startcheck.Keys(k.dir)
	if err == nil {
		k.keys.Set(keys)
	}
	return keys, err
}

func (k *keeper) egress() egress.Proxy {
	return egress.Proxy{Allow: func() []netip.Prefix {
		cluster, _ := k.desired.Get()
		return cluster.EgressAllow
	}}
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
	k.nodeGate.configure(cluster.Nodes.Access, cluster.Limits)
	retention := logfile.Retention{
		MaxSizeMB: int(cluster.Audit.MaxSizeMB), MaxBackups: int(cluster.Audit.MaxBackups), MaxAgeDays: int(cluster.Audit.MaxAgeDays),
	}
	// Not before the first reload: with other bounds than the cluster's, it would remove files.
	if k.audit == nil {
		k.audit = logfile.New(k.dir.LogFile("audit"), retention)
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
