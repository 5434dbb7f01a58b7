// Package proxy is the keeper's request path. It terminates TLS, authenticates and limits each request, and forwards
// it to the slot that serves.
//
// Start at buildHandlerChains, which lists every step of a request in order. The proxy owns the credentials, the
// address ranges and the counts of open requests. It never starts or stops a slot: it reads the route that the
// Lifecycle publishes, and reports each request to Activity.
package proxy

import (
	"context"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/pkg/internal/files/logfile"
	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/keeper/internal/activity"
	"slipway.dev/slipway/pkg/keeper/internal/conntrack"
	"slipway.dev/slipway/pkg/keeper/internal/forwards"
	"slipway.dev/slipway/pkg/keeper/internal/images"
	"slipway.dev/slipway/pkg/keeper/internal/metrics"
	"slipway.dev/slipway/pkg/keeper/internal/tokencheck"
	"slipway.dev/slipway/pkg/keeper/internal/upstream"
)

// Lifecycle is what the proxy needs of the cluster's supervisor.
type Lifecycle interface {
	// Route returns the current route, and a channel that is closed when the route changes.
	Route() (upstream.Route, <-chan struct{})
	// Keys returns the cluster's keys.
	Keys() (*state.Keys, error)
	// Datastore says how much the cluster holds. It is not nil once the route has led to a slot.
	Datastore() datastore.Meter
	// HoldOverdueSecrets wraps a transport so that reads of overdue Secrets wait for their refresh.
	HoldOverdueSecrets(http.RoundTripper) http.RoundTripper
	// Sleep puts the cluster to sleep, and returns when its control plane is frozen or, with deep, has stopped.
	Sleep(ctx context.Context, deep bool) error
}

// Config holds the dependencies of a Proxy.
type Config struct {
	Host state.Dir
	// Desired returns the cluster's current record.
	Desired   func() *state.Cluster
	Lifecycle Lifecycle
	Activity  *activity.Tracker
	// Lease is nil for a cluster on SQLite, which no other host can take over.
	Lease   *postgres.FencingLease
	Conns   *conntrack.Tracker
	Metrics *metrics.Recorder
	Images  *images.Store
	// Forwards holds the tunnels to ports on admins' machines.
	Forwards *forwards.Registry
	// Tokens checks bearer tokens when the apiserver cannot.
	Tokens *tokencheck.Checker
	// Logs holds the logs that admins may read, by URL path.
	Logs map[string]*logfile.Log
}

// Proxy serves one cluster's clients.
type Proxy struct {
	// Direct serves the sockets that the front passes for the cluster's own server names.
	Direct *Entrypoint
	// AuthProxy serves the requests whose TLS the front has terminated, and those of the provider.
	AuthProxy *Entrypoint
	// Node serves the sockets of the cluster's node port.
	Node *Entrypoint

	cfg       *Config
	auth      *authenticator
	adminGate *gate
	nodeGate  *gate
	// direct is the handler chain of Direct, and toSlot is the end of every chain.
	direct, toSlot http.Handler

	// draining is done once BeginDrain has been called.
	draining   context.Context
	beginDrain context.CancelFunc
}

// New returns a Proxy. Call Configure before it serves.
func New(cfg *Config) *Proxy {
	p := &Proxy{
		cfg:       cfg,
		auth:      &authenticator{cfg: cfg},
		adminGate: newGate("adminAccess", cfg.Conns),
		nodeGate:  newGate("nodeAccess", cfg.Conns),
	}
	p.draining, p.beginDrain = context.WithCancel(context.Background())

	direct, authProxy, node := p.buildHandlerChains()
	p.direct = direct
	p.Direct = p.newTLSEntrypoint(direct, p.adminGate, func(c *state.Cluster) []string { return c.ServerNames })
	p.AuthProxy = &Entrypoint{listener: connlistener.New(), NewServer: func() *http.Server {
		return &http.Server{Handler: authProxy, ErrorLog: relay.DiscardLog} //nolint:gosec // the front has the timeouts
	}}
	p.Node = p.newTLSEntrypoint(node, p.nodeGate, nodeServerNames)
	return p
}

// Configure applies a cluster's credentials, address ranges and limits. Before it returns, it starts to cancel the open
// requests that are no longer allowed.
func (p *Proxy) Configure(cluster *state.Cluster) {
	p.auth.credentials.replace(slices.Concat(cluster.AdminCertificates, cluster.CredentialCertificates))
	p.auth.clusterSigned.revokeBefore(cluster.Revocation.Time)
	p.adminGate.configure(cluster.AdminAccess, cluster.Limits)
	p.nodeGate.configure(cluster.Nodes.Access, cluster.Limits)
}

// OpenRequests returns the number of open requests and watches, without those of the provider.
func (p *Proxy) OpenRequests() int { return p.adminGate.openRequests() + p.nodeGate.openRequests() }

// Run serves the entrypoints until ctx ends, or until it has drained them after BeginDrain.
func (p *Proxy) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	for _, e := range []*Entrypoint{p.Direct, p.AuthProxy, p.Node} {
		group.Go(func() error { return p.cfg.Conns.Serve(ctx, e.listener, e.NewServer) })
	}
	select {
	case <-ctx.Done():
	case <-p.draining.Done():
		p.drain(ctx)
	}
	stop()
	return group.Wait()
}
