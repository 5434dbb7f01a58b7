// Package front owns a host's one shared port, and its clusters' node ports.
//
// It reads the server name from each TLS ClientHello. For a cluster's name, it passes the socket
// itself to that cluster's keeper, which it starts if need be. It keeps nothing of such a connection,
// so ending the front ends none of them. For any other name, or none, it is the virtual apiserver.
package front

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/pkg/front/internal/kcpauth"
	"slipway.dev/slipway/pkg/front/internal/virtual"
	"slipway.dev/slipway/pkg/internal/connlistener"
	"slipway.dev/slipway/pkg/internal/followed"
	"slipway.dev/slipway/pkg/internal/handover"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/pki"
	"slipway.dev/slipway/pkg/internal/proclock"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/throttle"
	"slipway.dev/slipway/pkg/internal/vault"
)

const (
	passTimeout = 30 * time.Second
	// maxStrangers is how many connections one address may hold that have shown no credential yet.
	maxStrangers = 1024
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

type front struct {
	helloTimeout time.Duration
	pass         passer
	resolve      func(state.Name) (state.ID, error)

	host         *followed.Value[host]
	operatorCert *followed.Value[tls.Certificate]
	virtual      *connlistener.Listener
	serving      pki.Renewing
	strangers    throttle.Counter[netip.Addr]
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
	slog.Info("listening", "address", l.Addr())
	keepers := keeperlink.Client{Dir: dir, Executable: config.Executable}
	f := &front{
		helloTimeout: throttle.HandshakeTimeout, pass: keepers.Pass, resolve: dir.Resolve,
		host: followHost(dir), operatorCert: operatorCert, virtual: connlistener.New(),
	}
	handler := virtual.New(virtual.Config{
		Reviewer: kcpauth.NewCache(f), Resolve: dir.Resolve, Dial: keepers.DialVouched,
		Workspace: dir.Workspace, Vault: vault.Follow(dir).Get, TrustedProxies: config.TrustedProxies,
	})
	accepting, stop := context.WithCancel(ctx)
	defer stop()
	server := f.virtualServer(handler)
	var group errgroup.Group
	group.Go(func() error { defer stop(); return server.serve(f.virtual) })
	nodes := &nodePorts{front: f, dir: dir, pass: keepers.PassNode, shared: l, open: sockets.Nodes}
	group.Go(func() error { defer stop(); return nodes.run(accepting) })
	group.Go(func() error { defer stop(); return handover.Offer(accepting, dir, nodes.sockets, lock) })
	f.serve(accepting, l)
	handler.EndWatches()
	server.drain(context.WithoutCancel(ctx))
	return group.Wait()
}

func listen(ctx context.Context, dir state.Dir, config Config) (sockets handover.Sockets, lock proclock.Lock, err error) {
	if sockets, err = handover.Inherited(); err != nil {
		return sockets, lock, err
	}
	if sockets.Shared == nil && config.Replace && dir.Runs(state.RoleFront) {
		taken, err := handover.Take(dir)
		if err != nil {
			return sockets, lock, err
		}
		lock, err = taken.TakeOver()
		return taken.Sockets, lock, err
	}
	if lock, err = dir.Claim(state.RoleFront); err != nil || sockets.Shared != nil {
		return sockets, lock, err
	}
	bound, err := (&net.ListenConfig{}).Listen(ctx, "tcp", config.Listen)
	if err == nil {
		sockets.Shared = bound.(*net.TCPListener)
		return sockets, lock, nil
	}
	if lock.Close(); errors.Is(err, syscall.EADDRINUSE) {
		return sockets, lock, fmt.Errorf("%s is in use: stop what listens there, or give another --listen", config.Listen)
	}
	return sockets, lock, fmt.Errorf("--listen %s: %w", config.Listen, err)
}

// router takes a connection whose ClientHello has been read. It is counted as a stranger's until it is
// closed, or known is called.
type router func(ctx context.Context, conn *net.TCPConn, hello greeting)

type greeting struct {
	serverName string
	consumed   []byte
	counted    net.Conn
	known      func()
}

func (f *front) serve(ctx context.Context, l *net.TCPListener) { f.accept(ctx, l, f.route) }

// accept accepts until ctx ends, and returns when it has routed what it accepted, or given up on that.
func (f *front) accept(ctx context.Context, l *net.TCPListener, route router) {
	var routing sync.WaitGroup
	finishing, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		defer giveUp()
		defer time.AfterFunc(newcomerGrace, giveUp).Stop()
		routing.Wait()
	}()
	defer context.AfterFunc(ctx, func() { l.Close() })()
	for {
		conn, err := l.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			slog.Error("accept", "error", err)
			time.Sleep(100 * time.Millisecond) // out of descriptors, until some client leaves
			continue
		}
		routing.Go(func() { f.greet(finishing, conn, route) })
	}
}

func (f *front) greet(ctx context.Context, conn *net.TCPConn, route router) {
	release := f.strangers.Take(throttle.Source(throttle.Peer(conn.RemoteAddr().String())), maxStrangers)
	if release == nil {
		conn.Close()
		return
	}
	counted := throttle.Counted(conn, release)
	serverName, consumed, err := readHello(ctx, conn, f.helloTimeout)
	if err != nil {
		counted.Close()
		return
	}
	route(ctx, conn, greeting{serverName, consumed, counted, release})
}

func (f *front) route(ctx context.Context, conn *net.TCPConn, hello greeting) {
	if id, direct := f.clusterOf(strings.ToLower(hello.serverName)); direct {
		handOver(ctx, f.pass, id, conn, hello)
	} else {
		f.virtual.Deliver(throttle.Stranger{Conn: connlistener.Replay(hello.counted, hello.consumed), Known: hello.known})
	}
}

// passer hands a socket to a cluster's keeper.
type passer func(ctx context.Context, id state.ID, socket syscall.Conn, consumed []byte) error

func handOver(ctx context.Context, pass passer, id state.ID, conn *net.TCPConn, hello greeting) {
	defer hello.counted.Close()
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	switch err := pass(ctx, id, conn, hello.consumed); {
	case errors.Is(err, os.ErrNotExist), errors.Is(err, keeperlink.ErrInactive):
		sendAlert(conn, alertUnrecognizedName)
	case err != nil:
		// No alert: the keeper may have the socket after all.
		slog.Error("pass a connection", "id", id, "error", err)
	}
}

// clusterOf returns the cluster that a server name of the direct route stands for.
func (f *front) clusterOf(serverName string) (id state.ID, direct bool) {
	label, domain, _ := strings.Cut(serverName, ".")
	if id, err := state.ParseID(label); err == nil {
		if domain == state.DefaultDomain {
			return id, true
		}
		if h, err := f.host.Get(); err == nil && domain != "" && domain == h.Domain && serverName != h.PublicHost {
			return id, true
		}
	}
	// An underscore would make it the name of an object, which must not show whether it exists.
	if serverName == "" || strings.Contains(serverName, "_") || f.isOperators(serverName) {
		return "", false
	}
	id, err := f.resolve(state.Name(serverName))
	return id, err == nil
}
