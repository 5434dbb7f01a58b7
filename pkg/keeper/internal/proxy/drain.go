package proxy

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/keeper/internal/conntrack"
)

const (
	// transitTime is how long a request may take to arrive once it is sent, and a response to reach its client.
	transitTime = 500 * time.Millisecond
	// drainTimeout is how long open requests have to finish. New connections wait meanwhile without a handshake, and
	// client-go gives up such a connection after 10 s.
	drainTimeout = 6 * time.Second
)

// BeginDrain starts the graceful shutdown of a keeper that is being replaced. It does not wait.
func (p *Proxy) BeginDrain() { p.beginDrain() }

// Draining reports whether BeginDrain has been called.
func (p *Proxy) Draining() bool { return p.draining.Err() != nil }

// drain closes the clients' connections without failing a request. It returns when no connection is left, after
// drainTimeout, or when ctx ends.
func (p *Proxy) drain(ctx context.Context) {
	slog.Info("shutting down, to be replaced by another keeper")
	ctx, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	conns := p.cfg.Conns

	// A connection that is still in its handshake would get no GOAWAY, so give it time to finish.
	poll(ctx, conntrack.QuietPeriod, conns.Empty)
	conns.CloseIdle()

	// A watch never finishes by itself, and a new one may still be in transit.
	poll(ctx, transitTime, func() bool {
		p.endWatches()
		return conns.Empty()
	})
	poll(ctx, drainTimeout, func() bool {
		p.endWatches()
		return p.OpenRequests() == 0
	})
	poll(ctx, transitTime, conns.Empty)
}

// poll returns when done is true, after the timeout, or when ctx ends.
func poll(ctx context.Context, timeout time.Duration, done func() bool) {
	_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, timeout, true, func(context.Context) (bool, error) {
		return done(), nil
	})
}

func (p *Proxy) endWatches() {
	if route, _ := p.cfg.Lifecycle.Route(); route.Upstream != nil {
		route.Upstream.Watches.EndAll()
	}
}

// closeWhileDraining makes the client of a draining keeper dial again after this response. That is safer than closing
// an idle connection, on which a request may be arriving.
func (p *Proxy) closeWhileDraining(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if p.Draining() && r.Header.Get("Upgrade") == "" {
		w.Header().Set("Connection", "close")
	}
	next.ServeHTTP(w, r)
}
