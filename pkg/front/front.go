// Package front owns a host's one shared port, and its clusters' node ports.
//
// It reads the server name from each TLS ClientHello. For a cluster's name, it passes the socket
// itself to that cluster's keeper, which it starts if need be. It keeps nothing of such a connection,
// so ending the front ends none of them. For any other name, or none, it is the virtual apiserver.
//
// It carries the connections of a cluster on another host to that one's front. Those end with either front.
package front

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/pkg/front/internal/kcpauth"
	"slipway.dev/slipway/pkg/front/internal/virtual"
	"slipway.dev/slipway/pkg/internal/files/filecache"
	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/network/httpmetrics"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/handover"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
)

// Config configures a front.
type Config struct {
	// StateDir is the host's state folder, the same as its provider's.
	StateDir string
	// Listen is the address of the shared port, as host:port. A socket that is passed to this process wins.
	Listen string
	// Replace takes the place, and the socket, of a front that runs on StateDir, if there is one.
	Replace bool
	// Executable is the slipway binary that keepers are started from.
	Executable string
	// TLSCertFile and TLSKeyFile are the virtual apiserver's certificate, which is read again when it
	// changes. Without them, it has one from the host's own authority.
	TLSCertFile, TLSKeyFile string
	// TrustedProxies are the peers, such as kcp, whose X-Forwarded-For is believed.
	TrustedProxies []netip.Prefix
}

// Check returns what Run would for a mistake in the settings, and starts nothing.
func (c Config) Check() error {
	_, err := followCertificate(c.TLSCertFile, c.TLSKeyFile)
	if _, bad := net.ResolveTCPAddr("tcp", c.Listen); bad != nil {
		err = errors.Join(err, fmt.Errorf("--listen %s: %w", c.Listen, bad))
	}
	return err
}

type front struct {
	helloTimeout time.Duration
	pass         passer
	servePeer    func(ctx context.Context, conn net.Conn, known func())
	resolve      func(state.Name) (state.ID, error)

	host         *filecache.Value[host]
	operatorCert *filecache.Value[tls.Certificate]
	virtual      *connlistener.Listener
	serving      pki.Renewing
	strangers    throttle.Counter[netip.Addr]
	meter        *meter
	// about names a cluster in a log line.
	about func(state.ID) slog.Attr
}

// Run serves until ctx ends, or another front takes over. It then finishes the requests under way.
func Run(ctx context.Context, config Config) error {
	operatorCert, err := followCertificate(config.TLSCertFile, config.TLSKeyFile)
	if err != nil {
		return err
	}
	dir, err := state.Open(config.StateDir)
	if err != nil {
		return err
	}
	sockets, lock, err := listen(ctx, dir, config)
	if err != nil {
		return err
	}
	l := sockets.Shared
	defer lock.Close()
	defer l.Close()
	slog.Info("listening", "address", l.Addr().String())
	self := followHost(dir)
	keepers := newFinder(keeperlink.Client{Dir: dir, Executable: config.Executable}, self)
	f := &front{
		helloTimeout: throttle.HandshakeTimeout, pass: keepers.pass, servePeer: keepers.serve, resolve: dir.Routes().Resolve,
		host: self, operatorCert: operatorCert, virtual: connlistener.New(), about: dir.LogAttr,
	}
	f.meter = newMeter(f.certificate)
	handler := virtual.New(virtual.Config{
		Reviewer: kcpauth.NewCache(f), Resolve: dir.Routes().Resolve, Dial: keepers.dialVouched,
		Dir: dir, Vault: vault.Follow(dir).Get, TrustedProxies: config.TrustedProxies,
		OtherHostsAudit: auditFetcher{dir, self, keepers.peers}.fetch,
	})
	accepting, stop := context.WithCancel(ctx)
	defer stop()
	server := f.virtualServer(httpmetrics.Instrument(handler, f.meter))
	var group errgroup.Group
	group.Go(func() error { defer stop(); return server.serve(f.virtual) })
	nodes := &nodePorts{front: f, dir: dir, shared: l, open: sockets.Nodes}
	group.Go(func() error { defer stop(); return nodes.run(accepting) })
	group.Go(func() error { defer stop(); return handover.Offer(accepting, dir, nodes.sockets, lock) })
	group.Go(func() error {
		if err := f.meter.serve(accepting, dir); err != nil { // the clusters' port matters more
			slog.Error("serve the front's metrics", "error", err)
		}
		return nil
	})
	f.accept(accepting, l, f.route)
	handler.EndWatches()
	server.drain(context.WithoutCancel(ctx))
	return group.Wait()
}

// listen makes this process the front, with the sockets that it has inherited, those of the front that it
// replaces, or else a new one.
func listen(ctx context.Context, dir state.Dir, config Config) (sockets handover.Sockets, lock proclock.Lock, err error) {
	if sockets, err = handover.Inherited(); err != nil {
		return sockets, lock, err
	}
	if sockets.Shared == nil && config.Replace && dir.IsRunning(state.RoleFront) {
		taken, err := handover.Take(dir)
		if err != nil {
			return sockets, lock, err
		}
		lock, err = taken.TakeOver()
		return taken.Sockets, lock, err
	}
	if lock, err = dir.AcquireRole(state.RoleFront); err != nil && sockets.Shared == nil && dir.IsRunning(state.RoleFront) {
		return sockets, lock, fmt.Errorf("%w; with --replace, this one takes its place", err)
	} else if err != nil || sockets.Shared != nil {
		return sockets, lock, err
	}
	bound, err := (&net.ListenConfig{}).Listen(ctx, "tcp", config.Listen)
	if err == nil {
		sockets.Shared = bound.(*net.TCPListener)
		return sockets, lock, nil
	}
	lock.Close()
	if errors.Is(err, syscall.EADDRINUSE) {
		return sockets, lock, fmt.Errorf("%s is in use: stop what listens there, or give another --listen", config.Listen)
	}
	return sockets, lock, fmt.Errorf("--listen %s: %w", config.Listen, err)
}
