package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Dial connects to a port on the sandbox's loopback.
func (s *Sandbox) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	files, err := s.call(socketTimeout, socketRequest{})
	if err != nil {
		return nil, err
	}
	socket, err := files.One()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.SetWriteDeadline(time.Unix(1, 0)) })()
	if err := connect(socket, port); err != nil {
		return nil, fmt.Errorf("connect to port %d in the sandbox: %w", port, err)
	}
	return net.FileConn(socket)
}

// connect connects a non-blocking socket. It repeats connect(2) each time that the socket is writable, to learn the
// result.
func connect(socket *os.File, port uint16) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	err = raw.Write(func(fd uintptr) bool {
		result = unix.Connect(int(fd), loopback(port))
		pending := errors.Is(result, unix.EINPROGRESS) || errors.Is(result, unix.EALREADY)
		return !pending && !errors.Is(result, unix.EINTR)
	})
	if err != nil || errors.Is(result, unix.EISCONN) {
		return err
	}
	return result
}

func loopback(port uint16) *unix.SockaddrInet4 {
	return &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: int(port)}
}
