package keeperlink

import (
	"context"
	"errors"
	"time"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

// announcement is the one message that a keeper sends on a connection to the provider's socket.
type announcement struct {
	ID state.ID `json:"id"`
	// Wake asks whether the cluster may wake. The Error of the Reply says why it may not.
	Wake bool `json:"wake,omitempty"`
}

// askToWakeTimeout is longer than the provider's own timeout for a request to kcp.
const askToWakeTimeout = 10 * time.Second

// AskToWake returns an error if a Policy keeps a cluster from waking. If no provider answers, the cluster may wake.
func AskToWake(dir state.Dir, id state.ID) error {
	conn, err := fdpass.Dial(dir.Socket(state.RoleProvider))
	if err != nil {
		return nil // Clusters serve without a provider.
	}
	defer conn.Close()
	// After any failure here, the reply stays empty.
	var reply Reply
	_ = conn.SetDeadline(time.Now().Add(askToWakeTimeout))
	if conn.Send(announcement{ID: id, Wake: true}) == nil {
		_, _ = conn.Receive(&reply)
	}
	if reply.Error != "" {
		return errors.New(reply.Error)
	}
	return nil
}

// Announce tells the provider that a keeper has started. A provider that is down finds the keeper when it starts.
func Announce(dir state.Dir, id state.ID) {
	_ = sendOneWay(dir.Socket(state.RoleProvider), announcement{ID: id})
}

// ServeAnnouncements calls started for each Announce, and mayWake for each AskToWake, until ctx ends. It returns as
// soon as it listens.
func ServeAnnouncements(
	ctx context.Context, dir state.Dir, started func(state.ID), mayWake func(state.ID) error,
) error {
	return serveInBackground(ctx, dir.Socket(state.RoleProvider), func(keeper fdpass.Conn) {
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
}

// sendOneWay sends a message on a new connection, and waits for no reply.
func sendOneWay(socket string, message any) error {
	conn, err := fdpass.Dial(socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Send(message)
}

// serveInBackground listens on a socket, and then serves each connection in a goroutine until ctx ends.
func serveInBackground(ctx context.Context, socket string, serve func(fdpass.Conn)) error {
	l, err := fdpass.Listen(socket)
	if err != nil {
		return err
	}
	go func() {
		for conn := range fdpass.Accepted(ctx, l) {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return nil
}
