package keeper

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// maxOutsiders is how many connections from outside the ranges are open at once, only to be told
	// why they are refused. They do not count against the cluster's limit.
	maxOutsiders = 64
	// One address may hold a fifth of that limit in connections on which nobody has logged in.
	strangersShare = 5
)

// gate decides, whoever a client is, whether it may come from where it does, and whether there is room.
type gate struct {
	// field is the one of the spec that holds its ranges.
	field                  string
	failures               throttle.Failures
	connections, outsiders throttle.Counter[struct{}]
	strangers              throttle.Counter[netip.Addr]

	mu       sync.Mutex
	allowed  []netip.Prefix
	limits   state.Limits
	inFlight map[*visit]struct{}
}

type visit struct {
	from netip.Addr
	end  context.CancelFunc
}

// configure also ends the requests, such as watches, from addresses that are no longer allowed.
func (g *gate) configure(allowed []netip.Prefix, limits state.Limits) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.allowed, g.limits = allowed, limits
	for v := range g.inFlight {
		if !g.allows(v.from) {
			v.end()
		}
	}
}

func (g *gate) admits(from netip.Addr) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.allows(from)
}

func (g *gate) open() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.inFlight)
}

func (g *gate) allows(from netip.Addr) bool {
	return len(g.allowed) == 0 || slices.ContainsFunc(g.allowed, func(p netip.Prefix) bool { return p.Contains(from) })
}

// connect counts a connection, or returns nil if there is no room for it.
func (g *gate) connect(conn net.Conn) net.Conn {
	g.mu.Lock()
	defer g.mu.Unlock()
	from := throttle.Peer(conn.RemoteAddr().String())
	if !g.allows(from) {
		if release := g.outsiders.Take(struct{}{}, maxOutsiders); release != nil {
			return throttle.Counted(conn, release)
		}
		return nil
	}
	known := g.strangers.Take(throttle.Source(from), (g.limits.Connections+strangersShare-1)/strangersShare)
	if known == nil {
		return nil
	}
	release := g.connections.Take(struct{}{}, g.limits.Connections)
	if release == nil {
		known()
		return nil
	}
	return throttle.Unauthenticated{Conn: throttle.Counted(conn, func() { known(); release() }), Known: known}
}

// enter admits a request, which then runs under the returned context, and calls leave.
func (g *gate) enter(ctx context.Context, from netip.Addr) (_ context.Context, leave func(), refusal *apierrors.StatusError) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.allows(from) {
		return nil, nil, apistatus.New(http.StatusForbidden, metav1.StatusReasonForbidden, fmt.Sprintf("the address %s is not in this Cluster's spec.%s", from, g.field))
	}
	if g.limits.Requests > 0 && len(g.inFlight) >= g.limits.Requests {
		return nil, nil, apierrors.NewTooManyRequests(fmt.Sprintf("this cluster has %d requests and watches open, which is its limit", g.limits.Requests), 1)
	}
	v := &visit{from: from}
	ctx, v.end = context.WithCancel(ctx)
	if g.inFlight == nil {
		g.inFlight = map[*visit]struct{}{}
	}
	g.inFlight[v] = struct{}{}
	return ctx, func() {
		v.end()
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.inFlight, v)
	}, nil
}
