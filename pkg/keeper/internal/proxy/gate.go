package proxy

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/process/semaphores"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/conntrack"
)

const (
	// maxDeniedConns limits the connections from outside the allowed ranges. They are accepted only to tell the client
	// why it is refused, and do not count against the cluster's limit.
	maxDeniedConns = 64
	// unauthenticatedShare lets one address use a fifth of the cluster's connection limit for unauthenticated
	// connections.
	unauthenticatedShare = 5
)

// gate enforces a cluster's address ranges, and its limits on connections and requests, whoever the client is.
type gate struct {
	// specField names the field of the Cluster's spec that holds the ranges.
	specField string
	tracker   *conntrack.Tracker

	conns, deniedConns   semaphores.Keyed[struct{}]
	unauthenticatedConns semaphores.Keyed[netip.Addr]

	mu       sync.Mutex
	ranges   []netip.Prefix
	limits   state.Limits
	inFlight map[*requestState]context.CancelFunc
}

func newGate(specField string, tracker *conntrack.Tracker) *gate {
	return &gate{specField: specField, tracker: tracker, inFlight: map[*requestState]context.CancelFunc{}}
}

// configure sets the ranges and the limits. It cancels the open requests, such as watches, from addresses that are no
// longer allowed.
func (g *gate) configure(ranges []netip.Prefix, limits state.Limits) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.ranges, g.limits = ranges, limits
	for req, cancel := range g.inFlight {
		if !g.allowsLocked(req.caller.Address) {
			cancel()
		}
	}
}

func (g *gate) allows(addr netip.Addr) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.allowsLocked(addr)
}

func (g *gate) allowsLocked(addr netip.Addr) bool {
	return len(g.ranges) == 0 || slices.ContainsFunc(g.ranges, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func (g *gate) openRequests() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.inFlight)
}

// admitConn counts a connection until it is closed. It returns nil if a limit has been reached.
func (g *gate) admitConn(conn net.Conn) net.Conn {
	g.mu.Lock()
	defer g.mu.Unlock()
	addr := throttle.RemoteIP(conn.RemoteAddr().String())
	if !g.allowsLocked(addr) {
		if release := g.deniedConns.TryAcquire(struct{}{}, maxDeniedConns); release != nil {
			return throttle.ReleaseOnClose(conn, release)
		}
		return nil
	}

	perAddress := (g.limits.Connections + unauthenticatedShare - 1) / unauthenticatedShare
	releaseUnauthenticated := g.unauthenticatedConns.TryAcquire(throttle.Source(addr), perAddress)
	if releaseUnauthenticated == nil {
		return nil
	}
	release := g.conns.TryAcquire(struct{}{}, g.limits.Connections)
	if release == nil {
		releaseUnauthenticated()
		return nil
	}
	conn = throttle.ReleaseOnClose(conn, func() {
		releaseUnauthenticated()
		release()
	})
	return throttle.Unauthenticated{Conn: conn, OnLogin: releaseUnauthenticated}
}

// admit is the max-in-flight filter, and there is no rate limit. It refuses a request from outside the ranges or over
// the limit, and counts any other while it is open.
func (g *gate) admit(w http.ResponseWriter, r *http.Request, next http.Handler) {
	req := stateOf(r)
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	if err := g.add(req, cancel); err != nil {
		if apierrors.IsForbidden(err) {
			w.Header().Set("Connection", "close")
		}
		writeError(w, err)
		return
	}
	defer g.remove(req)
	next.ServeHTTP(w, r.WithContext(ctx))
}

func (g *gate) add(req *requestState, cancel context.CancelFunc) *apierrors.StatusError {
	g.mu.Lock()
	defer g.mu.Unlock()
	if addr := req.caller.Address; !g.allowsLocked(addr) {
		return forbidden("the address %s is not in this Cluster's spec.%s", addr, g.specField)
	}
	if limit := g.limits.Requests; limit > 0 && len(g.inFlight) >= limit {
		message := fmt.Sprintf("this cluster has %d requests and watches open, which is its limit", limit)
		return apierrors.NewTooManyRequests(message, 1)
	}
	g.inFlight[req] = cancel
	return nil
}

func (g *gate) remove(req *requestState) {
	g.tracker.Touch() // the client may be about to send its next request
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.inFlight, req)
}
