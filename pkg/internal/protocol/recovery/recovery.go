// Package recovery is how the operator's command asks the provider for what a deletion has left.
package recovery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

// Request is about one snapshot.
type Request struct {
	ID state.ID `json:"id"`
	// Into is a workspace's path or logical cluster, and Name a Cluster's. Without them, each is as it was.
	Into string `json:"into,omitempty"`
	Name string `json:"name,omitempty"`
	// Discard gives the snapshot up instead.
	Discard bool `json:"discard,omitempty"`
}

type reply struct {
	Done  string `json:"done,omitempty"`
	Error string `json:"error,omitempty"`
}

func socket(dir state.Dir) string { return dir.Socket("recovery") }

// Ask returns what the provider has done.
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
	} else if answer.Error != "" {
		return "", errors.New(answer.Error)
	}
	return answer.Done, nil
}

// Serve answers one request at a time, until ctx ends.
func Serve(ctx context.Context, dir state.Dir, do func(context.Context, Request) (string, error)) error {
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
			answer.Done, err = do(ctx, request)
		}
		if err != nil {
			answer.Error = err.Error()
		}
		_ = conn.Send(answer) // the caller may have gone
		conn.Close()
	}
	return nil
}
