package keeperlink

import (
	"context"
	"time"

	"slipway.dev/slipway/pkg/internal/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

type announcement struct {
	ID state.ID `json:"id"`
	// Wake asks for a Reply, whose Error is why the cluster may not.
	Wake bool `json:"wake,omitempty"`
}

// askTimeout is above the time that the provider gives kcp.
const askTimeout = 10 * time.Second

// AskToWake returns why a Policy keeps a cluster from waking. Without a provider that answers, none does.
func AskToWake(dir state.Dir, id state.ID) (refusal string) {
	conn, err := fdpass.Dial(dir.Socket(state.RoleProvider))
	if err != nil {
		return ""
	}
	defer conn.Close()
	var reply Reply
	if conn.SetDeadline(time.Now().Add(askTimeout)) == nil && conn.Send(announcement{ID: id, Wake: true}) == nil {
		_, _ = conn.Receive(&reply)
	}
	return reply.Error
}

// Announce tells the provider that a keeper has started. One that does not run looks when it does.
func Announce(dir state.Dir, id state.ID) {
	if conn, err := fdpass.Dial(dir.Socket(state.RoleProvider)); err == nil {
		defer conn.Close()
		_ = conn.Send(announcement{ID: id})
	}
}

// Hear calls started for each announcement from now on, and answers AskToWake with refusal, until ctx ends.
func Hear(ctx context.Context, dir state.Dir, started func(state.ID), refusal func(state.ID) string) error {
	l, err := fdpass.Listen(dir.Socket(state.RoleProvider))
	if err != nil {
		return err
	}
	serveEach(ctx, l, func(keeper fdpass.Conn) {
		var heard announcement
		if _, err := keeper.Receive(&heard); err == nil && heard.Wake {
			_ = keeper.Send(Reply{Error: refusal(heard.ID)}) // it may have gone
		} else if err == nil {
			started(heard.ID)
		}
	})
	return nil
}
