package vaults

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultserver"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const (
	// A vault server has no watch, so it is polled, and more often while it starts.
	checkInterval    = time.Second
	startingInterval = 200 * time.Millisecond
	healthTimeout    = 5 * time.Second
	renewInterval    = time.Minute
	// A missing installer is looked for again soon. A failed download is retried less often.
	findInterval    = 3 * time.Second
	installInterval = time.Minute
)

// These errors say why the server cannot be used, in words for a tenant.
var (
	errNotChecked  = reconcile.Waiting("", "the vault server has not been checked yet")
	errStarting    = reconcile.Waiting(v1alpha1.ReasonStarting, "the vault server is starting")
	errUnavailable = reconcile.Waiting(v1alpha1.ReasonVaultUnavailable,
		"the vault server does not answer, is sealed, or refuses Slipway: "+
			"if that lasts, ask the operator to run slipway doctor")
	errInstalling  = reconcile.Waiting(v1alpha1.ReasonInstalling, "the host is installing a vault server")
	errNoInstaller = reconcile.Waiting(v1alpha1.ReasonNotInstalled,
		"on Slipway's host, %v", components.ErrNoInstaller)
	errInstallFailed = reconcile.Waiting(v1alpha1.ReasonNotInstalled,
		"the host could not get a vault server: ask its operator to put OpenBao's bao or Vault's vault on PATH, "+
			"or to read the provider's log")
)

// Server says which vault server to use: External, or else one that the provider supervises.
type Server struct {
	External *state.VaultServer
	// Binary and KeyFile are the operator's choices for a supervised server, if any.
	Binary, KeyFile string
	Progress        io.Writer
}

// serverState is the result of a health check. If err is set, the other fields are not.
type serverState struct {
	client serverClient
	id     string
	// epoch counts how often the server has come back. Each time, it may be on an older copy of its storage.
	epoch int
	err   error
}

// serverMonitor checks the server's health.
type serverMonitor struct {
	connect  func() (serverClient, error)
	onChange func(*serverState)
	// unseal is set for a supervised server. It has to succeed before an unhealthy server is checked again.
	unseal func(context.Context) error

	current serverState
	// epoch is the latest serverState.epoch.
	epoch      int
	lastLogged string
	renewedAt  time.Time
}

// run supervises or publishes the server, and checks its health, until ctx ends.
func (m *serverMonitor) run(ctx context.Context, server Server, dir state.Dir) error {
	if server.External != nil {
		// This stops a server that an earlier run has supervised.
		lock, err := proclock.Preempt(ctx, dir.LockFile(state.RoleVault), healthTimeout)
		if err != nil {
			return err
		}
		if err := errors.Join(lock.Close(), vault.Publish(dir, *server.External)); err != nil {
			return err
		}
	} else {
		supervised := vaultserver.New(dir, server.KeyFile)
		binary := m.install(ctx, server, supervised)
		if binary == "" {
			return nil
		}
		var supervising sync.WaitGroup
		defer supervising.Wait()
		supervising.Go(func() { supervised.Supervise(ctx, binary) })
		m.unseal = supervised.Open
	}

	for ctx.Err() == nil {
		backoff.Sleep(ctx, m.check(ctx))
	}
	return nil
}

// install returns the path of the server's binary, which it installs if necessary. It returns "" only if ctx ends.
func (m *serverMonitor) install(ctx context.Context, server Server, supervised *vaultserver.Server) string {
	for ctx.Err() == nil {
		path, _ := supervised.Component().Find(server.Binary)
		willDownload := path == "" && supervised.Component().CheckTools() == nil
		if willDownload && !errors.Is(m.current.err, errInstallFailed) {
			m.set(serverState{err: errInstalling}, nil)
		}
		path, err := supervised.Find(ctx, server.Binary, server.Progress)
		switch {
		case err == nil || ctx.Err() != nil:
			return path
		case errors.Is(err, components.ErrNoInstaller):
			m.set(serverState{err: errNoInstaller}, err)
			backoff.Sleep(ctx, findInterval)
		default:
			m.set(serverState{err: errInstallFailed}, err)
			backoff.Sleep(ctx, installInterval)
		}
	}
	return ""
}

// check checks the server once, and returns how long to wait before the next check.
func (m *serverMonitor) check(ctx context.Context) time.Duration {
	next, err := m.probe(ctx)
	switch isStarting := errors.Is(err, vaultserver.ErrStarting); {
	case ctx.Err() != nil:
	case isStarting && m.epoch == 0:
		m.set(serverState{err: errStarting}, nil)
		return startingInterval
	case isStarting:
		m.set(serverState{err: errUnavailable}, nil)
		return startingInterval
	case err != nil:
		m.set(serverState{err: errUnavailable}, err)
	default:
		m.epoch = next.epoch
		m.set(next, nil)
	}
	return checkInterval
}

// probe asks for the server's health. It also prepares a server that has come back, and renews Slipway's token.
func (m *serverMonitor) probe(ctx context.Context) (next serverState, err error) {
	wasDown := m.current.client == nil
	if wasDown && m.unseal != nil {
		if err := m.unseal(ctx); err != nil {
			return next, err
		}
	}
	if next.client, err = m.connect(); err != nil {
		return next, err
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	if next.id, err = next.client.Health(ctx); err != nil {
		return next, err
	}

	next.id = cmp.Or(next.id, "unnamed") // A server can be configured to hide its id.
	next.epoch = m.epoch
	if next != m.current {
		next.epoch++
		err = next.client.Prepare(ctx)
	}
	if err == nil && (wasDown || time.Since(m.renewedAt) > renewInterval) {
		m.renewedAt = time.Now()
		err = next.client.Renew(ctx)
	}
	return next, err
}

// set calls onChange if the state is new. The cause may name the host's paths, so it is only logged, and only once.
func (m *serverMonitor) set(next serverState, cause error) {
	if cause != nil && cause.Error() != m.lastLogged {
		m.lastLogged = cause.Error()
		slog.Error("the vault server cannot be used", "error", cause)
	}
	if next == m.current {
		return
	}
	m.current = next
	if next.err == nil {
		m.lastLogged = ""
		slog.Info("the vault server is ready")
	}
	m.onChange(&next)
}
