// Package bridge connects one cluster to its workspace's vault, through the External Secrets Operator (ESO).
//
// It keeps ESO's CRDs and Slipway's store in the cluster. It runs ESO only while the cluster has an object of ESO's
// kinds, or the apiserver calls ESO's webhook. No failure here affects the control plane.
package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/network/egress"
	"slipway.dev/slipway/pkg/internal/process/trigger"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultquota"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/finalizers"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/pause"
)

// retryInterval is how soon a step that has failed is tried again.
const retryInterval = 5 * time.Second

// Starting is the status of a bridge that has not reported one yet.
var Starting = keeperlink.Secrets{
	Reason: v1alpha1.ReasonStarting, Message: "giving the cluster the kinds of External Secrets",
}

// controllerBinding gives Slipway's ESO its rights. uninstall removes it last, so a cluster that still has it may still
// have ESO's finalizers.
var controllerBinding = kube.ClusterRoleBindings.Object("", eso.User, nil)

// Config configures a Bridge.
type Config struct {
	Dir     state.ClusterDir
	Desired *latest.Value[*state.Cluster]
	Keys    *latest.Value[*state.Keys]
	// API sends a request to the apiserver, which trusts its identity headers. It blocks while there is no apiserver.
	API http.RoundTripper
	// Clients reach the apiserver in the same way, as the keeper's user.
	Clients managed.Clients
	// Status is where the bridge publishes its status.
	Status *latest.Value[keeperlink.Secrets]
	Vault  func() (*vault.Client, error)
	Egress egress.Proxy
	// Pause stops ESO while the cluster is in light sleep.
	Pause *pause.Switch
	// KeepOpen is passed on to ESO's sandboxes, and Log receives ESO's output.
	KeepOpen *os.File
	Log      io.Writer
}

// Bridge is one cluster's bridge.
type Bridge struct {
	config   Config
	webhook  *webhookProxy
	releaser finalizers.ESO
}

// New returns a Bridge, which does nothing until Run is called.
func New(config Config) *Bridge {
	releaser := finalizers.ESO{Clients: config.Clients, Log: slog.New(slog.NewJSONHandler(config.Log, nil))}
	return &Bridge{config: config, releaser: releaser, webhook: &webhookProxy{
		desired:  config.Desired,
		demand:   newDemand(),
		listener: connlistener.New(),
		backend:  latest.New[*http.Transport](nil),
	}}
}

// LocalRoutes returns the address at which the apiserver dials ESO's webhook, with the function that takes its
// connections.
func (b *Bridge) LocalRoutes() map[string]func(net.Conn) {
	return map[string]func(net.Conn){eso.WebhookHost + ":443": b.webhook.listener.Deliver}
}

// Run reconciles the bridge with the cluster's settings until ctx ends.
func (b *Bridge) Run(ctx context.Context) error {
	defer b.webhook.listener.Close()
	keys, _ := b.config.Keys.Await(ctx, func(keys *state.Keys) bool { return keys != nil })
	if keys == nil {
		return nil // ctx has ended
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return b.webhook.serve(ctx, keys.ServerCA) })
	for ctx.Err() == nil {
		b.runUntilChanged(ctx, keys)
	}
	return group.Wait()
}

// runUntilChanged returns when the bridge has been switched on or off, or the host has another release of ESO.
func (b *Bridge) runUntilChanged(ctx context.Context, keys *state.Keys) {
	cluster := b.config.Desired.Load()
	settings := cluster.Secrets
	outdated := func(now *state.Cluster) bool {
		return now.Secrets.Enabled != settings.Enabled || now.Secrets.ESO != settings.ESO
	}
	ctx, cancel := b.config.Desired.CancelWhen(ctx, outdated, nil)
	defer cancel()

	switch {
	case !settings.Enabled:
		b.setStatus(v1alpha1.ReasonStarting, "removing Slipway's webhook and store")
		if b.retry(ctx, v1alpha1.ReasonBridgeFailed, b.uninstall) == nil {
			b.setStatus(v1alpha1.ReasonDisabled, "spec.secrets.enabled is false")
		}
	case settings.ESO == (state.ESO{}): // the host does not have ESO yet
		b.config.Status.Set(Starting)
	default:
		b.config.Status.Set(Starting)
		_ = b.retry(ctx, v1alpha1.ReasonStarting, func(ctx context.Context) error {
			return b.installAndRun(ctx, cluster, keys)
		})
	}
	<-ctx.Done()
}

func (b *Bridge) setStatus(reason, message string) {
	b.config.Status.Set(keeperlink.Secrets{Reason: reason, Message: message})
}

// reasonError is an error that has its own reason in the bridge's status.
type reasonError struct {
	reason string
	error
}

// retry calls step until it succeeds, and publishes each new failure as the status. It fails only if ctx ends first.
func (b *Bridge) retry(ctx context.Context, defaultReason string, step func(context.Context) error) error {
	return wait.PollUntilContextCancel(ctx, retryInterval, true, func(ctx context.Context) (bool, error) {
		err := step(ctx)
		if err != nil && ctx.Err() == nil && b.config.Status.Load().Message != err.Error() {
			slog.Warn("reconcile External Secrets", "error", err)
			typed, _ := errors.AsType[reasonError](err)
			b.setStatus(cmp.Or(typed.reason, defaultReason), err.Error())
		}
		return err == nil, nil
	})
}

// uninstall removes what only Slipway's ESO could use or finalize. It leaves all that a tenant's own ESO could use:
// the CRDs, their objects, and the Secrets.
func (b *Bridge) uninstall(ctx context.Context) error {
	for _, object := range []kube.Object{eso.WebhookConfig, eso.Store} {
		if err := b.config.Clients.Remove(ctx, object); err != nil {
			return err
		}
	}
	if _, isManaged, err := b.config.Clients.Owns(ctx, controllerBinding); !isManaged {
		return err
	}
	if err := b.releaser.ReleaseAll(ctx); err != nil {
		return err
	}
	return b.config.Clients.Remove(ctx, controllerBinding)
}

// installAndRun reconciles ESO's objects in the cluster, and runs ESO on demand, until ctx ends. It can fail only
// before it has started to do either.
func (b *Bridge) installAndRun(ctx context.Context, cluster *state.Cluster, keys *state.Keys) error {
	crds, err := eso.ReadCRDs(cluster.Secrets.ESO.CRDs)
	if err != nil {
		slog.Error("read the CRDs of External Secrets", "error", err)
		return reasonError{v1alpha1.ReasonHostError, errors.New(
			"the host could not read the kinds of External Secrets: ask its operator to read the keeper's log")}
	}
	if err := b.checkNoOtherESO(ctx, crds); err != nil {
		return err
	}

	demand := b.webhook.demand
	status := &statusTracker{out: b.config.Status, pids: map[string]int{}, crashLooping: sets.New[string]()}
	r := &runner{
		config: b.config, cluster: cluster, webhook: b.webhook, status: status, vaultDown: trigger.New(),
		vaultQuota: &vaultquota.Enforcer{Dir: b.config.Dir.Host()},
	}
	w := &watcher{clients: b.config.Clients, demand: demand, status: status, checkPushSecrets: trigger.New()}

	var running sync.WaitGroup
	defer demand.forgetObjects()
	defer running.Wait()
	running.Go(func() { b.config.Pause.Run(ctx, func(ctx context.Context) { r.runOnDemand(ctx, demand) }) })
	startWatches := sync.OnceFunc(func() {
		w.awaitServed(ctx, crds)
		for _, crd := range crds {
			running.Go(func() { w.watchObjects(ctx, crd.Resource) })
		}
		running.Go(func() { w.watchStore(ctx) })
		running.Go(func() { w.unblockPushSecrets(ctx, b.releaser, b.config.Desired) })
	})
	b.config.Clients.Reconcile(ctx, eso.Objects(crds, keys.ServerCA.Cert), func(err error) {
		startWatches()
		status.update(func() { status.installed, status.installErr = true, err })
	})
	return nil
}

// checkNoOtherESO returns an error if the tenant has installed its own ESO, whose CRDs the bridge must not overwrite.
func (b *Bridge) checkNoOtherESO(ctx context.Context, crds []eso.CRD) error {
	if _, isManaged, err := b.config.Clients.Owns(ctx, eso.WebhookConfig); isManaged || err != nil {
		return err
	}
	for _, crd := range crds {
		exists, isManaged, err := b.config.Clients.Owns(ctx, kube.Object{Resource: eso.CRDs, Name: crd.Name()})
		if err != nil {
			return err
		}
		if exists && !isManaged {
			return reasonError{v1alpha1.ReasonInstallConflict, fmt.Errorf("the CRD %s is not Slipway's: set "+
				"spec.secrets.enabled to false to keep your own External Secrets, or remove that with its CRDs",
				crd.Name())}
		}
	}
	return nil
}
