// Package forwards leads the apiserver's calls to ports on an admin's machine, through the tunnels that
// "kubectl slipway forward" and slipwaytest open.
//
// The apiserver reaches a tunnel in three ways:
//   - It dials a webhook's URL through the egress proxy, which asks Route first.
//   - It dials a webhook's or an APIService's Service at an endpoint. Each forwarded Service has an EndpointSlice with
//     an address on the slot's own loopback, where the keeper listens (services.go).
//   - It proxies only to pods, so the keeper answers requests to a Service's proxy path itself (serviceproxy.go).
//
// A tunnel belongs to the keeper and not to a slot, so it outlasts rolls and sleep. Nothing of it is stored, except the
// EndpointSlices, and those that belong to no tunnel are deleted whenever the cluster is awake.
package forwards

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/network/egress"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/process/semaphores"
	"slipway.dev/slipway/pkg/internal/protocol/tunnel"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

const dialTimeout = 10 * time.Second

var errTooManyConnections = fmt.Errorf("the cluster's forwards are at their limit of %d connections",
	tunnel.MaxConnections)

// Registry holds a cluster's open tunnels. It is safe for concurrent use.
type Registry struct {
	// mu orders the changes to routes, each of which publishes a new table.
	mu          sync.Mutex
	routes      *latest.Value[table]
	connections semaphores.Keyed[struct{}]
}

// A table holds the routes by their Targets' names.
type table map[string]route

// A route leads from one Target to a tunnel.
type route struct {
	tunnel.Target
	session *session
	// position is the Target's place in the session's Offer.
	position int
	// address is the endpoint of a Service.
	address netip.Addr
}

// A session is one tunnel.
type session struct {
	offerID, user string
	ended         context.Context
	end           context.CancelFunc
	// client is nil until the upgrade is complete.
	client *latest.Value[*tunnel.Client]
}

// NewRegistry returns a Registry that has no tunnel.
func NewRegistry() *Registry { return &Registry{routes: latest.New(table{})} }

// Serve opens the tunnel that a request asks for, and returns when it has ended, or the request's context has. The
// caller must have authorized user. If Serve returns an error, it has written no response.
func (reg *Registry) Serve(w http.ResponseWriter, r *http.Request, user string) *apierrors.StatusError {
	offer, err := tunnel.ReadOffer(r)
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	s := &session{offerID: offer.ID, user: user, client: latest.New[*tunnel.Client](nil)}
	s.ended, s.end = context.WithCancel(r.Context())
	defer s.end()
	if refusal := reg.add(s, offer.Targets); refusal != nil {
		return refusal
	}
	defer reg.remove(s)

	client, err := tunnel.Accept(w, r)
	if err != nil {
		panic(http.ErrAbortHandler) // the connection has broken
	}
	defer client.Close()
	s.client.Set(client)
	if !slices.ContainsFunc(offer.Targets, tunnel.Target.IsService) {
		go s.report(s.ended, nil)
	}
	select {
	case <-client.Done():
	case <-s.ended.Done():
	}
	return nil
}

// add adds all of a session's routes, or none. It ends an earlier session of the same Offer.
func (reg *Registry) add(s *session, targets []tunnel.Target) *apierrors.StatusError {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	routes := maps.Clone(reg.routes.Load())
	for name, old := range routes {
		if old.session.offerID == s.offerID {
			old.session.end()
			delete(routes, name)
		}
	}
	if len(routes)+len(targets) > tunnel.MaxTargets {
		return conflict("the cluster has %d forwarded ports, and its limit is %d", len(routes), tunnel.MaxTargets)
	}
	for position, target := range targets {
		if taken, ok := routes[target.String()]; ok {
			return conflict("%s is already forwarded by %s: stop that forward first", target, taken.session.user)
		}
		added := route{Target: target, session: s, position: position}
		if target.IsService() {
			added.address = routes.freeAddress(target)
		}
		routes[target.String()] = added
	}
	reg.routes.Set(routes)
	return nil
}

func (reg *Registry) remove(s *session) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	routes := maps.Clone(reg.routes.Load())
	maps.DeleteFunc(routes, func(_ string, r route) bool { return r.session == s })
	reg.routes.Set(routes)
}

func conflict(format string, args ...any) *apierrors.StatusError {
	return apistatus.New(http.StatusConflict, metav1.StatusReasonConflict, fmt.Sprintf(format, args...))
}

// find returns a route that matches.
func (t table) find(matches func(route) bool) (route, bool) {
	for _, r := range t {
		if matches(r) {
			return r, true
		}
	}
	return route{}, false
}

// Route returns the dialer for a host:port that is forwarded, and nil for any other.
func (reg *Registry) Route(address string) egress.DialFunc {
	target, err := tunnel.ParseAddress(address)
	r, ok := reg.routes.Load()[target.String()]
	if err != nil || !ok || r.IsService() {
		return nil
	}
	return reg.dialer(r)
}

// dialer returns a function that connects to a route's port, whichever address it is given.
func (reg *Registry) dialer(r route) egress.DialFunc {
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		client, err := r.session.awaitClient(ctx)
		if err != nil {
			return nil, err
		}
		release := reg.connections.TryAcquire(struct{}{}, tunnel.MaxConnections)
		if release == nil {
			return nil, errTooManyConnections
		}
		conn, err := client.Dial(ctx, r.position)
		if err != nil {
			release()
			return nil, err
		}
		return throttle.ReleaseOnClose(conn, release), nil
	}
}

func (s *session) awaitClient(ctx context.Context) (*tunnel.Client, error) {
	return s.client.Await(ctx, func(c *tunnel.Client) bool { return c != nil })
}

// report tells the user whether the session's Targets work.
func (s *session) report(ctx context.Context, problem error) {
	if client, err := s.awaitClient(ctx); err == nil {
		_ = client.Report(ctx, problem) // it fails only if the tunnel or ctx has ended
	}
}
