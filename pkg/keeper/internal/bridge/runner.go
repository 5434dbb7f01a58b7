package bridge

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/process/trigger"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/secrets/vaultquota"
	"slipway.dev/slipway/pkg/internal/state"
)

// ESO's two processes. The names appear in the status and in the log.
const (
	controllerComponent = "controller"
	webhookComponent    = "webhook"
)

// stableAfter is how long a component has to run before it no longer counts as crash-looping.
const stableAfter = 10 * time.Second

var errRestart = errors.New("the controller is restarted, so that it retries everything")

// runner runs ESO's controller and webhook.
type runner struct {
	config Config
	// cluster is the record from when the runner was created. Read only its ID and its release of ESO.
	cluster    *state.Cluster
	webhook    *webhookProxy
	status     *statusTracker
	vaultQueue vaultquota.Queue
	vaultQuota *vaultquota.Enforcer
	// vaultDown fires when a request of the controller's has found the vault server unavailable.
	vaultDown trigger.Trigger
}

// runOnDemand runs both components whenever there is demand, until ctx ends.
func (r *runner) runOnDemand(ctx context.Context, demand *demand) {
	for demand.awaitNeeded(ctx) {
		ctx, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		running.Go(func() { r.supervise(ctx, webhookComponent, r.runWebhook) })
		running.Go(func() {
			// A spare has no login to the vault, and must not push a Snapshot's secrets to other stores.
			if _, err := r.config.Desired.Await(ctx, func(c *state.Cluster) bool { return !c.IsSpare() }); err == nil {
				r.status.update(func() { r.status.needed = true })
				r.supervise(ctx, controllerComponent, r.runController)
			}
		})

		demand.awaitIdle(ctx)
		stop()
		running.Wait()
		r.status.update(func() {
			r.status.needed = false
			clear(r.status.crashLooping)
		})
	}
}

// supervise runs a component, and restarts it with a backoff, until ctx ends.
func (r *runner) supervise(ctx context.Context, component string, run func(context.Context, sandbox.Spec) error) {
	spec := sandbox.Spec{
		Program: r.cluster.Secrets.ESO.Binary, Owner: string(r.cluster.ID),
		KeepOpen: r.config.KeepOpen, Output: r.config.Log,
	}
	restarts := backoff.Backoff{Max: 15 * time.Second}
	for ctx.Err() == nil {
		start := time.Now()
		err := run(ctx, spec)
		if ctx.Err() != nil || errors.Is(err, errRestart) {
			continue
		}
		delay := restarts.After(time.Since(start))
		slog.Error("External Secrets ended", "part", component, "error", err, "retryIn", delay)
		if delay >= time.Second {
			r.status.update(func() { r.status.crashLooping.Insert(component) })
		}
		backoff.Sleep(ctx, delay)
	}
}

// wait returns when a component's process has exited. It kills the process when ctx ends.
func (r *runner) wait(ctx context.Context, component string, box *sandbox.Sandbox) error {
	r.status.update(func() { r.status.pids[component] = box.PID })
	defer r.status.update(func() { delete(r.status.pids, component) })
	defer box.Kill()
	stable := time.After(stableAfter)
	for {
		select {
		case <-stable:
			r.status.update(func() { r.status.crashLooping.Delete(component) })
		case <-box.Done():
			return box.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (r *runner) runWebhook(ctx context.Context, spec sandbox.Spec) error {
	webhook, err := eso.StartWebhook(spec)
	if err != nil {
		return err
	}
	backend := &http.Transport{
		DialContext: webhook.DialWebhook, TLSClientConfig: webhook.TLS, IdleConnTimeout: time.Minute,
	}
	r.webhook.backend.Set(backend)
	defer backend.CloseIdleConnections()
	defer r.webhook.backend.Set(nil)
	return r.wait(ctx, webhookComponent, webhook.Sandbox)
}

// runController runs ESO's controller. It stops the controller with errRestart when something that failed may work now:
// the cluster has a new login, or the vault server is back. The controller backs off for up to seven minutes, but a new
// process retries everything at once.
func (r *runner) runController(ctx context.Context, spec sandbox.Spec) error {
	grant := r.config.Desired.Load().Secrets.Grant
	controller, err := eso.StartController(spec)
	if err != nil {
		return err
	}
	go serveHTTP(controller.API, controller.APITLS, newAPIProxy(r.config.API))
	go serveHTTP(controller.Vault, nil, http.HandlerFunc(r.serveVault))
	go r.config.Egress.Serve(controller.Proxy)

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		defer cancel(errRestart)
		_, _ = r.config.Desired.Await(ctx, func(now *state.Cluster) bool { return now.Secrets.Grant != grant })
	}()
	go func() {
		defer cancel(errRestart)
		r.awaitVaultRecovery(ctx)
	}()
	return r.wait(ctx, controllerComponent, controller.Sandbox)
}

func (r *runner) serveVault(w http.ResponseWriter, req *http.Request) {
	cluster := r.config.Desired.Load() // for each request, because a spare has no workspace until it is claimed
	proxy := vaultProxy{
		host: r.config.Dir.Host(), queue: &r.vaultQueue, quota: r.vaultQuota, cluster: cluster, server: r.config.Vault,
	}
	if err := proxy.serve(w, req); err != nil && req.Context().Err() == nil {
		r.vaultDown.Fire()
	}
}

// awaitVaultRecovery returns when the vault server has been unavailable and is healthy again, or when ctx ends.
func (r *runner) awaitVaultRecovery(ctx context.Context) {
	select {
	case <-r.vaultDown:
	case <-ctx.Done():
		return
	}
	// The first check is delayed, so that a healthy server whose requests fail does not cause a restart loop.
	_ = wait.PollUntilContextCancel(ctx, 3*time.Second, false, func(ctx context.Context) (bool, error) {
		server, err := r.config.Vault()
		if err == nil {
			_, err = server.Health(ctx)
		}
		return err == nil, nil
	})
	select {
	case <-r.vaultDown: // discard a signal from the outage that has just ended
	default:
	}
}
