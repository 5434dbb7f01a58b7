// Package front owns a host's one shared port, and its clusters' node ports.
//
// The front reads the server name from each TLS ClientHello, and routes the connection by it (router.go):
//
//   - For a cluster's name, it passes the socket itself to the cluster's keeper, which it starts if necessary. It keeps
//     nothing of the connection, so the connection survives the front.
//   - For a cluster on another host, it proxies the connection to that host's front (locator.go, peerserver.go). The
//     connection ends with either front.
//   - For any other name, or none, it terminates TLS, and routes each request by its path: to the virtual apiserver or
//     a cluster's keeper (internal/virtual), or to the admission webhook for kcp (internal/admission).
package front

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/pkg/front/internal/admission"
	"slipway.dev/slipway/pkg/front/internal/kcpauth"
	"slipway.dev/slipway/pkg/front/internal/virtual"
	"slipway.dev/slipway/pkg/internal/network/httpmetrics"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/handover"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/protocol/providerlink"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
)

// Config configures a front.
type Config struct {
	// StateDir is the host's state folder, the same as its provider's.
	StateDir string
	// Listen is the address of the shared port, as host:port. An inherited socket takes precedence.
	Listen string
	// Replace makes this front take over from a front that already runs on StateDir, if there is one.
	Replace bool
	// Executable is the slipway binary that keepers are started from.
	Executable string
	// TLSCertFile and TLSKeyFile are the virtual apiserver's certificate, which is reloaded when it changes. Without
	// them, the host's own CA issues the certificate.
	TLSCertFile, TLSKeyFile string
	// TrustedProxies are the clients, such as kcp, whose X-Forwarded-For header is trusted.
	TrustedProxies []netip.Prefix
}

// Check validates the configuration as Run would, and starts nothing.
func (c Config) Check() error {
	_, certErr := loadOperatorCert(c.TLSCertFile, c.TLSKeyFile)
	if _, err := net.ResolveTCPAddr("tcp", c.Listen); err != nil {
		return errors.Join(certErr, fmt.Errorf("--listen %s: %w", c.Listen, err))
	}
	return certErr
}

// Run serves until ctx ends, or another front takes over. It then finishes the requests in flight.
func Run(ctx context.Context, config Config) error {
	operatorCert, err := loadOperatorCert(config.TLSCertFile, config.TLSKeyFile)
	if err != nil {
		return err
	}
	dir, err := state.Open(config.StateDir)
	if err != nil {
		return err
	}
	sockets, lock, err := acquireSockets(ctx, dir, config)
	if err != nil {
		return err
	}
	defer lock.Close()
	defer sockets.Shared.Close()
	slog.Info("listening", "address", sockets.Shared.Addr().String())

	router := newRouter(keeperlink.Client{Dir: dir, Executable: config.Executable}, operatorCert)
	handler := virtual.New(virtual.Config{
		Reviewer:        kcpauth.NewCache(router.host),
		Resolve:         dir.Routes().Resolve,
		Dial:            router.locator.dialAuthProxy,
		Dir:             dir,
		Vault:           vault.NewCached(dir).Get,
		TrustedProxies:  config.TrustedProxies,
		OtherHostsAudit: router.host.fetchPeerAuditLogs,
	})
	provider := providerlink.NewProxy(dir)
	forUsers := httpmetrics.Instrument(withTransfers(handler, provider), router.metrics)
	server := newVirtualServer(admission.Wrap(forUsers, provider, router.host.webhookToken), router.host)
	nodes := &nodePorts{dir: dir, router: router, sockets: sockets}

	// The front stops accepting as soon as the virtual apiserver fails, or a successor takes over.
	acceptCtx, stop := context.WithCancel(ctx)
	defer stop()
	var group errgroup.Group
	group.Go(func() error {
		defer stop()
		return server.serve(router.virtual)
	})
	group.Go(func() error {
		defer stop()
		return handover.Offer(acceptCtx, dir, nodes.currentSockets, lock)
	})
	group.Go(func() error {
		router.host.publishOperatorCA(acceptCtx)
		return nil
	})
	group.Go(func() error {
		nodes.run(acceptCtx)
		return nil
	})
	group.Go(func() error {
		if err := router.metrics.serve(acceptCtx, dir); err != nil { // the front is useful without metrics
			slog.Error("serve the front's metrics", "error", err)
		}
		return nil
	})
	router.serve(acceptCtx, sockets.Shared, router.routeByServerName)

	handler.EndWatches()
	server.drain(context.WithoutCancel(ctx))
	return group.Wait()
}

// acquireSockets takes the front's lock. It returns the sockets that this process has inherited, or else those of the
// front that it replaces, or else a new shared socket.
func acquireSockets(ctx context.Context, dir state.Dir, config Config) (handover.Sockets, proclock.Lock, error) {
	sockets, err := handover.Inherited()
	if err != nil {
		return sockets, proclock.Lock{}, err
	}
	inherited := sockets.Shared != nil
	if !inherited && config.Replace && dir.IsRunning(state.RoleFront) {
		return handover.TakeOver(dir)
	}

	lock, err := dir.AcquireRole(state.RoleFront)
	if err != nil && !inherited && dir.IsRunning(state.RoleFront) {
		err = fmt.Errorf("%w; give --replace to take over from it", err)
	}
	if err != nil || inherited {
		return sockets, lock, err
	}
	if sockets.Shared, err = listen(ctx, config.Listen); err != nil {
		lock.Close()
	}
	return sockets, lock, err
}

func listen(ctx context.Context, address string) (*net.TCPListener, error) {
	l, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is in use: stop what listens there, or give another --listen", address)
	}
	if err != nil {
		return nil, fmt.Errorf("--listen %s: %w", address, err)
	}
	return l.(*net.TCPListener), nil
}
