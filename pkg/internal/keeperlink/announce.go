package keeperlink

import (
	"context"
	"errors"
	"net"
	"time"

	"slipway.dev/slipway/pkg/internal/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

type announcement struct {
	ID state.ID `json:"id"`
}

// Announce tells the provider that a keeper has started. One that does not run looks when it does.
func Announce(dir state.Dir, id state.ID) {
	if conn, err := fdpass.Dial(dir.Socket(state.RoleProvider)); err == nil {
		defer conn.Close()
		_ = conn.Send(announcement{id})
	}
}

// Hear calls started for each announcement from now on, until ctx ends.
func Hear(ctx context.Context, dir state.Dir, started func(state.ID)) error {
	l, err := fdpass.Listen(dir.Socket(state.RoleProvider))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { l.Close() })
	go func() {
		for {
			conn, err := l.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(100 * time.Millisecond) // out of descriptors
				continue
			}
			go func() {
				defer conn.Close()
				var heard announcement
				if _, err := (fdpass.Conn{UnixConn: conn}).Receive(&heard); err == nil {
					started(heard.ID)
				}
			}()
		}
	}()
	return nil
}
