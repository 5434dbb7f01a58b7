// Package recovery is the protocol with which "slipway recover" asks the provider to bring back a deleted cluster or
// vault from its last snapshot.
package recovery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

// Request asks for one snapshot to be recovered.
type Request struct {
	ID state.ID `json:"id"`
	// Into is the path or the logical cluster of the target workspace, and Name is the new Cluster's name. Each
	// defaults to the original.
	Into string `json:"into,omitempty"`
	Name string `json:"name,omitempty"`
	// Discard deletes the snapshot instead.
	Discard bool `json:"discard,omitempty"`
}

type reply struct {
	Done  string `json:"done,omitempty"`
	Error string `json:"error,omitempty"`
}

func socket(dir state.Dir) string { return dir.Socket("recovery") }

// Ask sends a request to the provider, and returns a description of what the provider has done.
func Ask(ctx context.Context, dir state.Dir, request Request) (string, error) {
	conn, err := fdpass.Dial(socket(dir))
	if err != nil {
		return "", fmt.Errorf("no provider answers on %s: start it first", dir)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	var answer reply
	if err = conn.Send(request); err == nil {
		_, err = conn.Receive(&answer)
	}
	if err != nil {
		return "", fmt.Errorf("ask the provider: %w", errors.Join(ctx.Err(), err))
	}
	if answer.Error != "" {
		return "", errors.New(answer.Error)
	}
	return answer.Done, nil
}

// Serve answers one request at a time, until ctx ends.
func Serve(ctx context.Context, dir state.Dir, handle func(context.Context, Request) (string, error)) error {
	l, err := fdpass.Listen(socket(dir))
	if err != nil {
		return err
	}
	for conn := range fdpass.Accepted(ctx, l) {
		var (
			request Request
			answer  reply
		)
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		_, err := conn.Receive(&request)
		if err == nil {
			answer.Done, err = handle(ctx, request)
		}
		if err != nil {
			answer.Error = err.Error()
		}
		_ = conn.Send(answer) // the caller may have disconnected
		conn.Close()
	}
	return nil
}
