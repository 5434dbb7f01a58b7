// Package front owns a host's one shared port.
//
// It reads the server name from each TLS ClientHello, and passes the socket itself to that cluster's
// keeper, which it starts if need be. It keeps nothing of a passed connection, so ending the front
// ends none of them.
package front

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// helloTimeout is how long a client has to send its whole ClientHello.
	helloTimeout = 10 * time.Second
	passTimeout  = 30 * time.Second
)

// Config configures a front.
type Config struct {
	// StateDir is the host's state folder, the same as its provider's.
	StateDir string
	// Listen is the address of the shared port, as host:port.
	Listen string
	// Executable is the slipway binary that keepers are started from.
	Executable string
}

type front struct {
	helloTimeout time.Duration
	pass         func(ctx context.Context, id state.ID, socket syscall.Conn, consumed []byte) error
}

// Run serves until ctx ends.
func Run(ctx context.Context, config Config) error {
	dir, err := state.Open(config.StateDir)
	if err != nil {
		return err
	}
	lock, err := dir.Claim(state.RoleFront)
	if err != nil {
		return err
	}
	defer lock.Close()
	l, err := (&net.ListenConfig{}).Listen(ctx, "tcp", config.Listen)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%s is in use: stop what listens there, or give another --listen", config.Listen)
	} else if err != nil {
		return fmt.Errorf("--listen %s: %w", config.Listen, err)
	}
	slog.Info("listening", "address", l.Addr())
	f := &front{helloTimeout: helloTimeout, pass: keeperlink.Client{Dir: dir, Executable: config.Executable}.Pass}
	f.serve(ctx, l.(*net.TCPListener))
	return nil
}

func (f *front) serve(ctx context.Context, l *net.TCPListener) {
	var routing sync.WaitGroup
	defer routing.Wait()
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
		routing.Go(func() { f.route(ctx, conn) })
	}
}

func (f *front) route(ctx context.Context, conn *net.TCPConn) {
	defer conn.Close()
	serverName, consumed, err := readHello(ctx, conn, f.helloTimeout)
	if err != nil {
		slog.Debug("no ClientHello", "client", conn.RemoteAddr(), "error", err)
		return
	}
	id, ok := clusterOf(serverName)
	if !ok {
		sendAlert(conn, alertUnrecognizedName)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	switch err := f.pass(ctx, id, conn, consumed); {
	case errors.Is(err, os.ErrNotExist), errors.Is(err, keeperlink.ErrInactive):
		sendAlert(conn, alertUnrecognizedName)
	case err != nil:
		// No alert: the keeper may have the socket after all.
		slog.Error("pass a connection", "id", id, "error", err)
	}
}

// clusterOf returns the cluster that a server name of the direct route stands for.
func clusterOf(serverName string) (state.ID, bool) {
	label, ok := strings.CutSuffix(strings.ToLower(serverName), "."+state.DefaultDomain)
	id, err := state.ParseID(label)
	return id, ok && err == nil
}
