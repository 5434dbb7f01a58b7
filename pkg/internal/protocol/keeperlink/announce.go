package keeperlink

import (
	"context"
	"errors"
	"time"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

type announcement struct {
	ID state.ID `json:"id"`
	// Wake asks for a Reply, whose Error is why the cluster may not.
	Wake bool `json:"wake,omitempty"`
}

// askTimeout is above the time that the provider gives kcp.
const askTimeout = 10 * time.Second

// AskToWake returns an error if a Policy keeps a cluster from waking. If no provider answers, the cluster may wake.
func AskToWake(dir state.Dir, id state.ID) error {
	conn, err := fdpass.Dial(dir.Socket(state.RoleProvider))
	if err != nil {
		return nil //nolint:nilerr // clusters serve without a provider
	}
	defer conn.Close()
	var reply Reply
	if conn.SetDeadline(time.Now().Add(askTimeout)) == nil && conn.Send(announcement{ID: id, Wake: true}) == nil {
		_, _ = conn.Receive(&reply)
	}
	if reply.Error != "" {
		return errors.New(reply.Error)
	}
	return nil
}

// Announce tells the provider that a keeper has started. One that does not run looks when it does.
func Announce(dir state.Dir, id state.ID) {
	if conn, err := fdpass.Dial(dir.Socket(state.RoleProvider)); err == nil {
		defer conn.Close()
		_ = conn.Send(announcement{ID: id})
	}
}

// ServeAnnouncements calls started for each Announce, and mayWake for each AskToWake, until ctx ends. It returns once it
// listens.
func ServeAnnouncements(ctx context.Context, dir state.Dir, started func(state.ID), mayWake func(state.ID) error) error {
	l, err := fdpass.Listen(dir.Socket(state.RoleProvider))
	if err != nil {
		return err
	}
	serveEach(ctx, l, func(keeper fdpass.Conn) {
		var message announcement
		if _, err := keeper.Receive(&message); err != nil {
			return
		}
		if !message.Wake {
			started(message.ID)
			return
		}
		var reply Reply
		if err := mayWake(message.ID); err != nil {
			reply.Error = err.Error()
		}
		_ = keeper.Send(reply) // the keeper may have exited
	})
	return nil
}
