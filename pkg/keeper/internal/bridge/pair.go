package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/state"
)

// steadyAfter is how long a part has to run for an earlier crash to be forgotten.
const steadyAfter = 10 * time.Second

var errRefresh = errors.New("it has to try everything again")

func (s *session) runOnDemand(ctx context.Context) {
	for s.demand.await(ctx) {
		s.note(func(f *facts) { f.running = true })
		ctx, stop := context.WithCancel(ctx)
		var pair sync.WaitGroup
		pair.Go(func() { s.keepRunning(ctx, "webhook", s.runWebhook) })
		pair.Go(func() { s.keepRunning(ctx, "controller", s.runController) })
		s.demand.awaitNone(ctx)
		stop()
		pair.Wait()
		s.note(func(f *facts) { f.running = false; clear(f.crashes) })
	}
}

// watcher is given a part's sandbox, and returns when that has ended or, with ctx, been killed.
type watcher func(context.Context, *sandbox.Sandbox) error

func (s *session) keepRunning(ctx context.Context, part string, run func(context.Context, eso.Config, watcher) error) {
	config := eso.Config{Binary: s.binary, Dir: s.config.Dir.ESODir(part), Owner: string(s.id), Hold: s.config.Hold, Confine: s.config.Confine, Log: s.config.Log}
	pauses := backoff.Backoff{Max: 15 * time.Second}
	for {
		began := time.Now()
		err := run(ctx, config, func(ctx context.Context, box *sandbox.Sandbox) error { return s.watch(ctx, part, box) })
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, errRefresh) {
			continue
		}
		pause := pauses.After(time.Since(began))
		slog.Error("External Secrets ended", "part", part, "error", err, "retryIn", pause)
		if pause >= time.Second {
			s.note(func(f *facts) {
				f.crashes[part] = fmt.Errorf("the %s of External Secrets keeps ending: see kubectl slipway logs --external-secrets, or ask the operator to read the keeper's log", part)
			})
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (s *session) watch(ctx context.Context, part string, box *sandbox.Sandbox) error {
	s.note(func(f *facts) { f.pids[part] = box.PID })
	defer s.note(func(f *facts) { delete(f.pids, part) })
	defer box.Kill()
	for steady := time.After(steadyAfter); ; {
		select {
		case <-steady:
			s.note(func(f *facts) { delete(f.crashes, part) })
		case <-box.Done():
			return box.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (s *session) runWebhook(ctx context.Context, config eso.Config, watch watcher) error {
	webhook, err := eso.StartWebhook(config)
	if err != nil {
		return err
	}
	transport := &http.Transport{DialContext: webhook.DialWebhook, TLSClientConfig: webhook.TLS, IdleConnTimeout: time.Minute}
	s.webhook.Set(transport)
	defer transport.CloseIdleConnections()
	defer s.webhook.Set(nil)
	return watch(ctx, webhook.Sandbox)
}

// runController ends the controller when what failed may work now. It backs off for up to seven
// minutes, and a new one tries everything at once.
func (s *session) runController(ctx context.Context, config eso.Config, watch watcher) error {
	before, _ := s.config.Desired.Get()
	controller, err := eso.StartController(config)
	if err != nil {
		return err
	}
	go s.serveAPI(controller.API, controller.APITLS)
	go s.serveVault(controller.Vault)
	go s.config.Egress.Serve(controller.Proxy)

	ctx, refresh := context.WithCancelCause(ctx)
	defer refresh(nil)
	go func() {
		_, _ = s.config.Desired.Await(ctx, func(now *state.Cluster) bool { return now.Secrets.Grant != before.Secrets.Grant })
		refresh(errRefresh)
	}()
	go func() {
		s.awaitVaultsReturn(ctx)
		refresh(errRefresh)
	}()
	return watch(ctx, controller.Sandbox)
}

func (s *session) awaitVaultsReturn(ctx context.Context) {
	select {
	case <-s.outage:
	case <-ctx.Done():
		return
	}
	// Not at once, so that a server that is healthy and yet fails causes no stream of restarts.
	_ = wait.PollUntilContextCancel(ctx, 3*time.Second, false, func(ctx context.Context) (bool, error) {
		server, err := s.config.Vault()
		if err == nil {
			_, err = server.Health(ctx)
		}
		return err == nil, nil
	})
	select {
	case <-s.outage:
	default:
	}
}
