package keeper

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
)

const (
	// transit is how long a request that has been sent may take to arrive, and an answer to leave.
	transit = 500 * time.Millisecond
	// leaveDrain is how long the requests under way have. New connections wait meanwhile, with no handshake,
	// and client-go gives one of those up after 10 s.
	leaveDrain = 6 * time.Second
)

// isForSuccessor holds what a leaving keeper no longer does until it has ended, and unread, so that the caller
// asks the next keeper. A revocation still applies at once.
func (k *keeper) isForSuccessor(ctx context.Context, conn fdpass.Conn) bool {
	var request keeperlink.Request
	if k.leaving.Err() == nil || conn.Peek(&request) != nil || request.Op == keeperlink.OpReload || request.Op == keeperlink.OpWatch || request.Op == keeperlink.OpShutdown {
		return false
	}
	<-ctx.Done()
	return true
}

// sendOn has a client of a leaving keeper dial again after this answer. That is safer than closing an idle
// connection, on which a request may be arriving.
func (k *keeper) sendOn(w http.ResponseWriter, r *http.Request) {
	if k.leaving.Err() != nil && r.Header.Get("Upgrade") == "" {
		w.Header().Set("Connection", "close")
	}
}

// awaitLeave returns when ctx ends, or the keeper has been asked to leave and has no request left.
func (k *keeper) awaitLeave(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-k.leaving.Done():
	}
	slog.Info("leaving, for another keeper")
	ctx, cancel := context.WithTimeout(ctx, leaveDrain)
	defer cancel()
	await := func(patience time.Duration, done func() bool) {
		_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, patience, true, func(context.Context) (bool, error) { return done(), nil })
	}
	await(quietTime, k.visitors.none) // a connection that is still in its handshake would not be told to go
	k.visitors.dismissal.Set(struct{}{})
	await(transit, func() bool { k.endWatches(); return k.visitors.none() })
	await(leaveDrain, func() bool { k.endWatches(); return k.gate.open()+k.nodeGate.open() == 0 })
	await(transit, k.visitors.none)
}

func (k *keeper) endWatches() {
	if now, _ := k.route.Get(); now.upstream != nil {
		now.upstream.watches.EndAll()
	}
}
