package ports

import (
	"context"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestNoPortIsReservedTwice(t *testing.T) {
	// Without reservations, this many choices would all but certainly repeat a port.
	const count = 800
	for name, reservePort := range map[string]func(context.Context) (uint16, error){
		"stable":    func(ctx context.Context) (uint16, error) { return ReserveStable(ctx) },
		"ephemeral": ReserveEphemeral,
	} {
		t.Run(name, func(t *testing.T) {
			reserved := map[uint16]bool{}
			for range count {
				port, err := reservePort(t.Context())
				require.NoError(t, err)
				require.False(t, reserved[port], "port %d was given twice", port)
				reserved[port] = true
			}
		})
	}
}

func TestAReservationLastsThroughRestartsOfItsServer(t *testing.T) {
	ctx, release := context.WithCancel(t.Context())
	defer release()
	port, err := ReserveStable(ctx)
	require.NoError(t, err)

	for range 2 {
		_, err := (&net.Dialer{}).DialContext(ctx, "tcp", Loopback(port))
		require.ErrorIs(t, err, syscall.ECONNREFUSED, "a client sees that the server is down")
		server, err := (&net.ListenConfig{}).Listen(ctx, "tcp", Loopback(port))
		require.NoError(t, err)
		require.ErrorIs(t, Reserve(ctx, port), syscall.EADDRINUSE)
		require.NoError(t, server.Close())
		_, err = reserve(ctx, request{port: port})
		require.ErrorIs(t, err, syscall.EADDRINUSE)
		require.NoError(t, Reserve(ctx, port), "the owner can reserve its port again")
	}

	release()
	require.Eventually(t, func() bool {
		_, err := reserve(t.Context(), request{port: port})
		return err == nil
	}, time.Minute, time.Millisecond, "the port is released")
}
