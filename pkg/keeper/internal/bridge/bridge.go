// Package bridge connects one cluster to its workspace's vault, through External Secrets.
//
// It keeps ESO's kinds and Slipway's store in the cluster, and runs ESO only while the cluster has an
// object for it, or is given one. Nothing that fails here touches the control plane.
package bridge

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/network/egress"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
)

// retryInterval paces what no watch announces.
const retryInterval = 5 * time.Second

// Starting is the status of a bridge that has not said anything.
var Starting = keeperlink.Secrets{Reason: v1alpha1.ReasonStarting, Message: installing}

// Config configures a Bridge.
type Config struct {
	Dir     state.ClusterDir
	Desired *latest.Value[*state.Cluster]
	Keys    *latest.Value[*state.Keys]
	// API leads to the apiserver, which believes its identity headers. It holds a request while there is none.
	API http.RoundTripper
	// AsKeeper leads there too, as the keeper.
	AsKeeper *rest.Config
	// Status gets what the bridge has to say.
	Status *latest.Value[keeperlink.Secrets]
	Vault  func() (*vault.Client, error)
	Egress egress.Proxy
	// Hold and Confine are those of ESO's sandboxes, and Log gets its output.
	Hold    *os.File
	Confine func(pid int)
	Log     io.Writer
}

// Bridge is one cluster's bridge.
type Bridge struct {
	config  Config
	cluster managed.Cluster
	demand  *demand
	// calls are the apiserver's connections to the webhook, and webhook leads to the one that runs.
	calls   *connlistener.Listener
	webhook *latest.Value[*http.Transport]
	// outage is signalled when the controller has found the vault server away.
	outage chan struct{}
}

// New returns a Bridge that does nothing yet.
func New(config Config) *Bridge {
	return &Bridge{
		config: config, demand: newDemand(), calls: connlistener.New(), webhook: latest.New[*http.Transport](nil), outage: make(chan struct{}, 1),
	}
}

// Run follows the cluster's settings until ctx ends.
func (b *Bridge) Run(ctx context.Context) error {
	var err error
	if b.cluster, err = managed.Connect(b.config.AsKeeper); err != nil {
		return err
	}
	defer b.calls.Close()
	keys, err := b.config.Keys.Await(ctx, func(keys *state.Keys) bool { return keys != nil })
	if err != nil {
		return nil // the keeper ends
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return b.serveWebhook(ctx, keys.ServerCA) })
	for ctx.Err() == nil {
		b.follow(ctx, keys)
	}
	return group.Wait()
}

// follow returns when the bridge has been switched on or off, or has another ESO.
func (b *Bridge) follow(ctx context.Context, keys *state.Keys) {
	cluster, _ := b.config.Desired.Get()
	settings := cluster.Secrets
	ctx, end := context.WithCancel(ctx)
	go func() {
		defer end()
		_, _ = b.config.Desired.Await(ctx, func(now *state.Cluster) bool {
			return now.Secrets.Enabled != settings.Enabled || now.Secrets.ESO != settings.ESO
		})
	}()
	switch {
	case !settings.Enabled:
		b.withdraw(ctx)
	case settings.ESO == (state.ESO{}):
		b.say(v1alpha1.ReasonStarting, installing)
	default:
		b.serve(ctx, cluster, keys)
	}
	<-ctx.Done()
}

func (b *Bridge) say(reason, message string) {
	b.config.Status.Set(keeperlink.Secrets{Reason: reason, Message: message})
}

// persist calls try until that returns no reason, or ctx ends.
func (b *Bridge) persist(ctx context.Context, try func() (reason string, why error)) (done bool) {
	return wait.PollUntilContextCancel(ctx, retryInterval, true, func(context.Context) (bool, error) {
		reason, why := try()
		if now, _ := b.config.Status.Get(); why != nil && ctx.Err() == nil && now.Message != why.Error() {
			slog.Warn("bridge the secrets", "error", why)
			b.say(reason, why.Error())
		}
		return why == nil, nil
	}) == nil
}

// withdraw leaves all that a tenant's own ESO could use: the kinds, their objects, and the Secrets.
func (b *Bridge) withdraw(ctx context.Context) {
	b.say(v1alpha1.ReasonStarting, "removing Slipway's webhook and store")
	if b.persist(ctx, func() (string, error) {
		return v1alpha1.ReasonBridgeFailed, b.removeController(ctx)
	}) {
		b.say(v1alpha1.ReasonDisabled, "spec.secrets.enabled is false")
	}
}
