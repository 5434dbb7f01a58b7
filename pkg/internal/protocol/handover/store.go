package handover

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

// StoreFD leaves a node port's socket with whoever restarts the front: "slipway up", or else systemd's
// file descriptor store. With no socket, it takes one back. Under neither of those, it does nothing.
func StoreFD(dir state.Dir, port uint16, l *net.TCPListener) error {
	if !dir.IsRunning(state.RoleUp) {
		return notify(port, l)
	}
	conn, err := fdpass.Dial(dir.Socket(state.RoleUp))
	if err != nil {
		return err
	}
	defer conn.Close()
	var sockets []syscall.Conn
	if l != nil {
		sockets = append(sockets, l)
	}
	if err := errors.Join(conn.SetDeadline(time.Now().Add(timeout)), conn.Send(nodePort{port}, sockets...)); err != nil {
		return err
	}
	_, err = conn.Receive(&struct{}{})
	return err
}

// notify speaks sd_notify(3). go-systemd's cannot send a file.
func notify(port uint16, l *net.TCPListener) error {
	address := os.Getenv("NOTIFY_SOCKET")
	if address == "" {
		return nil
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	send := func(verb string, rights []byte) error {
		return unix.Sendmsg(fd, []byte(verb+"=1\nFDNAME="+nameOf(port)), rights, &unix.SockaddrUnix{Name: address}, 0)
	}
	if l == nil {
		return send("FDSTOREREMOVE", nil)
	}
	raw, err := l.SyscallConn()
	if err != nil {
		return err
	}
	failure := raw.Control(func(socket uintptr) { err = send("FDSTORE", unix.UnixRights(int(socket))) })
	return errors.Join(failure, err)
}

// ServeFDStore is the other end of Deposit, for "slipway up". It calls keep for each, until ctx ends.
func ServeFDStore(ctx context.Context, dir state.Dir, keep func(port uint16, l *net.TCPListener)) error {
	l, err := fdpass.Listen(dir.Socket(state.RoleUp))
	if err != nil {
		return err
	}
	go func() {
		for conn := range fdpass.Accepted(ctx, l) {
			_ = conn.SetDeadline(time.Now().Add(timeout)) // it fails only on one that is closed
			if port, socket, err := receivePort(conn); err == nil {
				keep(port, socket)
				_ = conn.Send(struct{}{}) // the front may have gone
			}
			conn.Close()
		}
	}()
	return nil
}
