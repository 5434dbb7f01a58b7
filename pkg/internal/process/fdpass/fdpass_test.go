package fdpass

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFileTravelsWithItsMessage(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 50))
	require.NoError(t, os.Mkdir(dir, 0o700))
	l, err := Listen(filepath.Join(dir, "socket"))
	require.NoError(t, err)
	defer l.Close()
	sender, err := Dial(filepath.Join(dir, "socket"))
	require.NoError(t, err)
	accepted, err := l.AcceptUnix()
	require.NoError(t, err)
	receiver := Conn{accepted}
	defer receiver.Close()

	r, w, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, sender.Send("first"))
	require.NoError(t, sender.Send("second", w))
	require.ErrorContains(t, sender.Send(strings.Repeat("x", MaxMessage)), "too large")
	require.NoError(t, errors.Join(w.Close(), sender.Close()))

	var message string
	files, err := receiver.Receive(&message)
	require.NoError(t, err)
	require.Equal(t, "first", message)
	require.Empty(t, files)

	files, err = receiver.Receive(&message)
	require.NoError(t, err)
	passed, err := files.One()
	require.NoError(t, err)
	_, err = passed.WriteString(message)
	require.NoError(t, errors.Join(err, passed.Close()))
	got, err := io.ReadAll(r)
	require.NoError(t, err)
	require.Equal(t, "second", string(got))

	_, err = receiver.Receive(&message)
	require.ErrorIs(t, err, io.EOF)
}

func TestAcceptingEndsWithItsContextOrItsLoop(t *testing.T) {
	for _, breakLoop := range []bool{false, true} {
		path := filepath.Join(t.TempDir(), "socket")
		l, err := Listen(path)
		require.NoError(t, err)
		caller, err := Dial(path)
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		accepted := 0
		for conn := range Accepted(ctx, l) {
			accepted++
			require.NoError(t, errors.Join(conn.Close(), caller.Close()))
			if breakLoop {
				break
			}
			go cancel()
		}
		cancel()
		require.Equal(t, 1, accepted)
		_, err = l.AcceptUnix()
		require.ErrorIs(t, err, net.ErrClosed)
	}
}
