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
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultserver"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// A vault server announces nothing, so it is asked: more often while it starts.
	checkInterval, startingInterval = time.Second, 200 * time.Millisecond
	healthTimeout                   = 5 * time.Second
	renewInterval                   = time.Minute
	// A missing program is looked for again soon. A download that failed is not.
	findInterval, installInterval = 3 * time.Second, time.Minute
)

var (
	starting    = &Problem{v1alpha1.ReasonStarting, "the vault server is starting"}
	unavailable = &Problem{v1alpha1.ReasonVaultUnavailable, "the vault server does not answer, is sealed, or refuses Slipway: if that lasts, ask the operator to run slipway doctor"}
	installing  = &Problem{v1alpha1.ReasonInstalling, "the host is installing a vault server"}
	noInstaller = &Problem{v1alpha1.ReasonNotInstalled, "on Slipway's host, " + components.ErrNoInstaller.Error()}
	notFound    = &Problem{v1alpha1.ReasonNotInstalled, "the host could not get a vault server: ask its operator to put OpenBao's bao or Vault's vault on PATH, or to read the provider's log"}
)

// Server says which vault server to use: External, or else one that is supervised.
type Server struct {
	External *state.VaultServer
	// Binary and KeyFile are the operator's choices for a supervised one, if any.
	Binary, KeyFile string
	Progress        io.Writer
}

// health is how the server stood when it was last asked. With a problem, it has no client and no id.
type health struct {
	client serverClient
	id     string
	// spell counts how often the server has come back. Each time, it may be on an older copy of its storage.
	spell   int
	problem *Problem
}

// monitor reports each change of a server's health.
type monitor struct {
	client func() (serverClient, error)
	// open, if set, has to pass before a server that was not healthy is asked again.
	open   func(context.Context) error
	report func(*health)

	last    health
	logged  string
	spells  int
	renewed time.Time
}

// tend supervises or publishes the server, and reports each change of its health, until ctx ends.
func (s Server) tend(ctx context.Context, dir state.Dir, connect func() (serverClient, error), report func(*health)) error {
	m := &monitor{client: connect, report: report}
	if s.External != nil {
		lock, err := proclock.Seize(ctx, dir.LockFile(state.RoleVault), healthTimeout) // one that an earlier run supervised
		if err != nil {
			return err
		}
		if err := errors.Join(lock.Close(), vault.Publish(dir, *s.External)); err != nil {
			return err
		}
	} else {
		own := vaultserver.At(dir, s.KeyFile)
		binary := s.find(ctx, own, m)
		if binary == "" {
			return nil
		}
		var supervising sync.WaitGroup
		defer supervising.Wait()
		supervising.Go(func() { own.Supervise(ctx, binary) })
		m.open = own.Open
	}
	for pause(ctx, m.check(ctx)) {
	}
	return nil
}

func pause(ctx context.Context, d time.Duration) (more bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// find returns the path of the server's binary, which it installs if need be. It returns "" only if ctx ends.
func (s Server) find(ctx context.Context, own *vaultserver.Server, m *monitor) string {
	for {
		if path, _ := own.Component().Find(s.Binary); path == "" && own.Component().CheckTools() == nil && m.last.problem != notFound {
			m.tell(health{problem: installing}, nil)
		}
		path, err := own.Find(ctx, s.Binary, s.Progress)
		if err == nil || ctx.Err() != nil {
			return path
		}
		problem, interval := notFound, installInterval
		if errors.Is(err, components.ErrNoInstaller) {
			problem, interval = noInstaller, findInterval
		}
		m.tell(health{problem: problem}, err)
		if !pause(ctx, interval) {
			return ""
		}
	}
}

// check asks the server once, and returns how long to wait before the next time.
func (m *monitor) check(ctx context.Context) time.Duration {
	now, err := m.ask(ctx)
	switch isStarting := errors.Is(err, vaultserver.ErrStarting); {
	case ctx.Err() != nil:
	case isStarting && m.spells == 0:
		m.tell(health{problem: starting}, nil)
		return startingInterval
	case isStarting:
		m.tell(health{problem: unavailable}, nil)
		return startingInterval
	case err != nil:
		m.tell(health{problem: unavailable}, err)
	default:
		m.spells = now.spell
		m.tell(now, nil)
	}
	return checkInterval
}

func (m *monitor) ask(ctx context.Context) (now health, err error) {
	returning := m.last.client == nil
	if returning && m.open != nil {
		if err := m.open(ctx); err != nil {
			return now, err
		}
	}
	if now.client, err = m.client(); err != nil {
		return now, err
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	if now.id, err = now.client.Health(ctx); err != nil {
		return now, err
	}
	now.id = cmp.Or(now.id, "unnamed") // a server can be set not to tell
	now.spell = m.spells
	if returning || now != m.last {
		now.spell++
		err = now.client.Prepare(ctx)
	}
	if err == nil && (returning || time.Since(m.renewed) > renewInterval) {
		m.renewed, err = time.Now(), now.client.Renew(ctx)
	}
	return now, err
}

// tell logs the cause, which may name the host's paths, once.
func (m *monitor) tell(now health, cause error) {
	if cause != nil && cause.Error() != m.logged {
		m.logged = cause.Error()
		slog.Error("the vault server cannot be used", "error", cause)
	}
	if now == m.last {
		return
	}
	m.last = now
	if now.problem == nil {
		m.logged = ""
		slog.Info("the vault server serves")
	}
	m.report(&now)
}

// ServerProblem says why the vault server cannot be used, as of the last look at it.
func (c *Controller) ServerProblem() error {
	if problem := c.health.Load().problem; problem != nil {
		return errors.New(problem.Message)
	}
	return nil
}
