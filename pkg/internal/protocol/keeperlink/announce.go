package keeperlink

import (
	"context"
	"errors"
	"time"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

// providerRequest is the one message that a keeper sends on a connection to the provider's socket.
type providerRequest struct {
	ID state.ID `json:"id"`
	// Wake asks whether the cluster may wake, and Disk whether it may take more disk space. The Error of the Reply says
	// why it may not.
	Wake bool `json:"wake,omitempty"`
	Disk bool `json:"disk,omitempty"`
}

// askTimeout is longer than the provider's own timeout for a request to kcp.
const askTimeout = 10 * time.Second

// AskToWake returns an error if a Policy keeps a cluster from waking. If no provider answers, the cluster may wake.
func AskToWake(dir state.Dir, id state.ID) error {
	return ask(dir, providerRequest{ID: id, Wake: true})
}

// AskForDisk returns an error if a cluster's workspace has no disk space left. If no provider answers, it has some.
func AskForDisk(dir state.Dir, id state.ID) error {
	return ask(dir, providerRequest{ID: id, Disk: true})
}

func ask(dir state.Dir, question providerRequest) error {
	conn, err := fdpass.Dial(dir.Socket(state.RoleProvider))
	if err != nil {
		return nil // Clusters serve without a provider.
	}
	defer conn.Close()
	// After any failure here, the reply stays empty.
	var reply Reply
	_ = conn.SetDeadline(time.Now().Add(askTimeout))
	if conn.Send(question) == nil {
		_, _ = conn.Receive(&reply)
	}
	if reply.Error != "" {
		return errors.New(reply.Error)
	}
	return nil
}

// Announce tells the provider that a keeper has started. A provider that is down finds the keeper when it starts.
func Announce(dir state.Dir, id state.ID) {
	_ = sendOneWay(dir.Socket(state.RoleProvider), providerRequest{ID: id})
}

// ProviderHandlers are called for Announce, AskToWake and AskForDisk.
type ProviderHandlers struct {
	Started             func(state.ID)
	MayWake, MayUseDisk func(state.ID) error
}

// ServeKeepers serves the keepers' messages until ctx ends. It returns as soon as it listens.
func ServeKeepers(ctx context.Context, dir state.Dir, handlers ProviderHandlers) error {
	return serveInBackground(ctx, dir.Socket(state.RoleProvider), func(keeper fdpass.Conn) {
		var message providerRequest
		if _, err := keeper.Receive(&message); err != nil {
			return
		}
		answer := handlers.MayWake
		switch {
		case message.Disk:
			answer = handlers.MayUseDisk
		case !message.Wake:
			handlers.Started(message.ID)
			return
		}
		var reply Reply
		if err := answer(message.ID); err != nil {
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
